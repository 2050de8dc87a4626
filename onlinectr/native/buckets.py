"""Searching a cache line of a hash table in a few instructions. LLVM would compare its entries one by one."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from onlinectr.native.vectors import I32, address, shuffle

BUCKET = 16  # entries of 32 bits
ENTRIES, MATCHES = ir.VectorType(I32, BUCKET), ir.IntType(BUCKET)


@intrinsic
def has_tag(_: Any, table: Any, at: Any, mask: Any, tag: Any) -> Any:
    """`any(table[at:at + BUCKET] & mask == tag)`, for a uint32 array."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        entries = builder.load(address(context, builder, table, arguments[0], arguments[1], ENTRIES), align=4)
        firsts = (builder.insert_element(ENTRIES(None), value, I32(0)) for value in arguments[2:])
        masks, tags = (shuffle(builder, first, first, [0] * BUCKET) for first in firsts)
        matches = builder.icmp_unsigned("==", builder.and_(entries, masks), tags)
        return builder.icmp_unsigned("!=", builder.bitcast(matches, MATCHES), MATCHES(0))

    return types.boolean(table, types.uint64, types.uint32, types.uint32), emit
