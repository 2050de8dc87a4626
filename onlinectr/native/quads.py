"""Vector access to a float32 table with four numbers in each row. Lane i of each vector belongs to the i-th index."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from onlinectr.native.pairs import floats, join
from onlinectr.native.vectors import I32, LANES, VECTOR, address, fetch, shuffle

HALF = LANES // 2


def places(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Pointers to `table[indices[at + i]]` for eight i, where the arguments begin with table, indices and at."""
    (table, indices, at), (table_type, indices_type) = arguments[:3], signature.args[:2]
    first = address(context, builder, indices_type, indices, at, context.get_data_type(indices_type.dtype))
    start = address(context, builder, table_type, table, I32(0), floats(4))
    rows = (builder.zext(builder.load(builder.gep(first, [I32(i)])), at.type) for i in range(LANES))
    return [builder.gep(start, [row]) for row in rows]


def transposed(builder: Any, vectors: list[Any]) -> list[Any]:
    """Each half of four vectors, transposed as a 4 by 4 matrix. No number crosses between halves, which is slow."""

    def mixed(a: Any, b: Any, order: tuple[int, ...]) -> Any:
        return shuffle(builder, a, b, (i + half for half in (0, HALF) for i in order))

    pairs = [[mixed(a, b, order) for a, b in (vectors[:2], vectors[2:])] for order in ((0, 8, 1, 9), (2, 10, 3, 11))]
    return [mixed(a, b, order) for a, b in pairs for order in ((0, 1, 8, 9), (2, 3, 10, 11))]


@intrinsic
def gather(_: Any, table: Any, indices: Any, at: Any) -> Any:
    """The four columns of the rows from `indices[at]` on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows = [builder.load(place, align=4) for place in places(context, builder, signature, arguments)]
        vectors = transposed(builder, [join(builder, rows[i::HALF]) for i in range(HALF)])
        return context.make_tuple(builder, signature.return_type, vectors)

    return types.UniTuple(VECTOR, 4)(table, indices, types.intp), emit


@intrinsic
def scatter(_: Any, table: Any, indices: Any, at: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """The reverse of `gather`. Where an index is repeated, the later lane's numbers stay."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vectors = transposed(builder, list(arguments[3:]))
        for i, place in enumerate(places(context, builder, signature, arguments)):
            both, first = vectors[i % HALF], i // HALF * HALF
            builder.store(shuffle(builder, both, both, range(first, first + HALF)), place, align=4)

    return types.void(table, indices, types.intp, *[VECTOR] * 4), emit


@intrinsic
def prefetch_rows(_: Any, table: Any, indices: Any, at: Any) -> Any:
    """Prefetch what `gather` would read."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for place in places(context, builder, signature, arguments):
            fetch(builder, place)

    return types.void(table, indices, types.intp), emit
