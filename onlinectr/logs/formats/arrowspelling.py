"""Converts Arrow's values to text where its own formatting differs from that of Python values and of pandas' CSV."""

import numpy as np
import pyarrow as pa

MICROSECONDS_IN_DAY = 86_400_000_000
EXACT_FLOAT32 = 1 << 24  # up to which a float32 holds every integer


def respelled(values: pa.Array) -> pa.Array:
    """Timestamps, durations and times of day as text."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        entries = respelled(own := values.dictionary)
        return values if entries is own else coded(values.indices, entries)
    if pa.types.is_struct(kind):
        return pa.StructArray.from_arrays(list(map(respelled, values.flatten())), [field.name for field in kind])
    if pa.types.is_timestamp(kind):
        distinct = values.dictionary_encode()
        return coded(distinct.indices, _timestamps(distinct.dictionary))
    if pa.types.is_duration(kind):
        return _durations(values)
    return _without_zeros(values.cast(pa.time64("us"), safe=False)) if pa.types.is_time(kind) else values


def with_all_digits(values: pa.Array) -> pa.Array:
    """A float32 past the exact integers as Python has it. Arrow would round its last digits away."""
    if values.type != pa.float32():
        return values
    numbers = np.frombuffer(values.buffers()[1] or b"", np.float32, len(values), 4 * values.offset)
    if not (large := abs(numbers) > EXACT_FLOAT32).any():
        return values
    import pyarrow.compute as pc  # plain columns don't need it, and it is slow to import

    return pc.if_else(large, values.cast(pa.float64()).cast(pa.string()), values.cast(pa.string()))


def coded(indices: pa.Array, entries: pa.Array) -> pa.Array:
    if pa.types.is_nested(entries.type):
        return entries.take(indices)
    return pa.DictionaryArray.from_arrays(indices, entries)


def _without_zeros(microseconds: pa.Array) -> pa.Array:
    import pyarrow.compute as pc

    return pc.replace_substring(microseconds.cast(pa.string()), ".000000", "")


def _timestamps(times: pa.Array) -> pa.Array:
    import pyarrow.compute as pc

    text = _without_zeros(times.cast(pa.timestamp("us", times.type.tz), safe=False))
    if times.type.tz:
        return pc.binary_replace_slice(pc.replace_substring(text, "Z", "+0000"), -2, -2, ":")
    return pc.if_else(pc.ends_with(text, " 00:00:00"), pc.binary_replace_slice(text, -9, 99, ""), text)


def _durations(durations: pa.Array) -> pa.Array:
    import pyarrow.compute as pc

    microseconds = durations.cast(pa.duration("us"), safe=False).view(pa.int64())
    days, rest = np.divmod(microseconds.fill_null(0).to_numpy(), MICROSECONDS_IN_DAY)
    days = pa.array(days, mask=durations.is_null().to_numpy(zero_copy_only=False))
    return pc.binary_join_element_wise(
        days.cast(pa.string()), _without_zeros(pa.array(rest, pa.time64("us"))), " days "
    )
