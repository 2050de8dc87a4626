"""Summing log loss with few logarithms. The sum so far is `loss - ln(product)`, which start at 0 and 1."""

import math

from onlinectr.native.jit import inline


@inline
def added_loss(loss: float, product: float, p: float, y: float, c: float) -> tuple[float, float]:
    """The two after a row with prediction p, label y and weight c."""
    if c == 1 and y * (1 - y) == 0:
        product *= abs(1 - y - p)  # one logarithm then serves hundreds of rows
        if product < 1e-200:
            return loss - math.log(product), 1.0
        return loss, product
    return loss - c * (y * math.log(p) + (1 - y) * math.log(1 - p)), product
