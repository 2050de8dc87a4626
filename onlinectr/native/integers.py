"""The machine integers of kernels, in which they mix freely with `int`."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    I64 = int
    U32 = int
    U64 = int
else:
    I64, U32, U64 = np.int64, np.uint32, np.uint64
