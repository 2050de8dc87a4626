"""The load factor of a model's table, and what that means for `--bits`.

n features hashed into m slots fill a share f = 1 - exp(-n / m) of them. That gives n, and f is also the chance that a
feature shares its slot with another.
"""

import math
from typing import Any

from onlinectr.model.learners.contract import touched_slots
from onlinectr.model.model import Model

TARGET, CROWDED, SPARSE = 0.1, 0.25, 0.01  # load factors
MIN_BITS, MAX_BITS = 12, 30


def fill(model: Model) -> dict[str, Any] | None:
    """None for a model without a hashed table."""
    arrays = model.ensemble.arrays().items()
    tables = [array for name, array in arrays if name.endswith(".table") and len(array) == model.features.slots]
    if not tables:
        return None
    bits, slots = model.options.bits, 2**model.options.bits
    used = int(touched_slots(tables[0])[:slots].sum())
    features = -slots * math.log1p(-min(used, slots - 0.5) / slots)
    suggested = min(max(math.ceil(math.log2(max(features, 1) / TARGET)), MIN_BITS), MAX_BITS)
    return {
        "bits": bits,
        "slots": slots,
        "used": used,
        "fill": used / slots,
        "features": round(features),
        "colliding_features": round(features * used / slots),
        "suggested_bits": bits if SPARSE <= used / slots <= CROWDED else suggested,
    }
