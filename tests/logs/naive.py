"""What docs/hashing.md says, in plain Python."""

import re
import struct
from decimal import Decimal

import mmh3

MISSING = [b"null", b"NULL", b"NA", b"N/A", b"n/a", b"#N/A", b"<NA>", b"NaN", b"nan", b"NaT", b"None", b"\\N"]


def tidy(cell):
    cell = cell.strip(bytes(range(33)))
    if cell in MISSING:
        return b""
    if cell in (b"true", b"True", b"TRUE", b"false", b"False", b"FALSE"):
        return b"1" if cell.lower() == b"true" else b"0"
    if len(cell) <= 32 and (whole := re.fullmatch(rb"(-?\d+)\.0+", cell)):
        return whole[1]
    if len(cell) <= 32 and re.fullmatch(rb"-?(\d+(\.\d*)?[eE][-+]|\d\.\d+[eE])\d\d?", cell):
        return format(Decimal(cell.decode()).normalize(), "f").encode()
    return cell


def hashed(field, text):
    return mmh3.hash(text, mmh3.hash(field.encode(), 0, signed=False), signed=False)


def value_hash(column, cell):
    return hashed(column, tidy(cell))


def bin_hash(column, number):
    (bits,) = struct.unpack("<Q", struct.pack("<d", (number or 0) + 0.0))
    return hashed(f"{column}#bin", b"" if number is None else struct.pack("<I", bits >> 50))


def hour_hash(column, hour):
    return hashed(f"{column}#hour", b"" if hour is None else struct.pack("<I", hour))
