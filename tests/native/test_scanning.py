import os
import subprocess
import sys

import pytest

CHECK = """
import random
import numpy as np
from onlinectr.native.jit import compiled
from onlinectr.native.scanning import OVERSHOOT, write_positions

write, draw = compiled(write_positions.py_func), random.Random(0)
for count in range(65):
    bits, out = sorted(draw.sample(range(64), count)), np.full(100, -1, np.int32)
    assert write(np.uint64(sum(1 << bit for bit in bits)), 1000, out, 3) == 3 + count
    assert out[: 3 + count].tolist() == [-1] * 3 + [1000 + bit for bit in bits]
    assert (out[3 + count + OVERSHOOT :] == -1).all()
"""


@pytest.mark.parametrize("processor", [{}, {"NUMBA_CPU_NAME": "generic"}], ids=["host", "generic"])
def test_positions_are_the_same_with_and_without_avx512(processor):
    subprocess.run([sys.executable, "-c", CHECK], env=os.environ | processor, check=True)
