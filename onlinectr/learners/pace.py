"""When the few numbers that tune a model are revised: often while there is much to learn, and later almost for free."""

from onlinectr.native.jit import inline


@inline
def due(rows: int) -> bool:
    """Whether to take a step after this many rows."""
    return rows & (31 if rows < 2**14 else 127 if rows < 2**18 else 1023) == 0


@inline
def sampled(rows: int) -> bool:
    """Whether the next row counts toward a step. After the first million, a quarter do."""
    return rows < 2**20 or rows & 0xC0 == 0
