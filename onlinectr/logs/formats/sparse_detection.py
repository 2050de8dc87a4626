"""Recognises Vowpal Wabbit's format, libsvm and libffm by their first lines."""

import itertools
import re
from typing import TYPE_CHECKING

from onlinectr.errors import DataError
from onlinectr.logs.formats.blocks import Text
from onlinectr.logs.formats.delimited import FIELDS
from onlinectr.logs.formats.header import DELIMITERS, Expected
from onlinectr.logs.formats.limits import TITLE_LINES
from onlinectr.options.column_names import LABELS, find_names
from onlinectr.options.reading import Layout
from onlinectr.schema import OTHER_FEATURES, normalise

if TYPE_CHECKING:
    from onlinectr.logs.formats.sparse import Sparse

LONGEST = 4096  # bytes of a line that are examined
NUMBER = rb"[-+]?[.\d][-+.\deE]*+"
CLICK = re.compile(rb"[-+]?[01](\.0*)?( +%s)*( +'[^\s|]*)?( +[^\s|]*\||[ \t]+[^\s:]+:)" % NUMBER)
NO_FEATURES = re.compile(rb"#.*|%s|" % NUMBER)  # as libsvm writes a comment, and a row of zeros
PATTERNS = {
    "Wabbit": rb"(?:(?:[-+]?[.\d][-+.,:\deE]*|shared|ccb|slates|ca)(?: +[^\s|]++){0,9}+ *+(?<![^ ]{2048})\|"
    rb"|(?:'[^\s|]* *|[^\s|,;\"]*)(?:\|[^\s|]*+[ \t]*+)+?(?<=[ \t])[^\s|])",
    "Libffm": rb"(?:%s[ \t]+)?\w+:[^\s:|,]+:%s(?:\s|$)" % (NUMBER, NUMBER),
    "Libsvm": rb"(?:%s(?:,\d+)*[ \t]+)?\w+:%s(?:\s|$)" % (NUMBER, NUMBER),
}


def sparse_format(text: Text, layout: Layout, expected: Expected) -> "Sparse | None":
    """One line decides if it starts with a click's label, or the model was fitted on such lines. Else two must."""
    stripped = (line[:LONGEST].strip(b" \t\r\n\0") for line in itertools.islice(text.lines(), TITLE_LINES))
    lines = (
        (number, line) for number, line in enumerate(stripped, text.place.line + 1) if not NO_FEATURES.fullmatch(line)
    )
    number, line = next(lines, (0, b""))
    if any(map(FIELDS.match, itertools.islice(text.lines(), max(number - text.place.line, 0)))):
        return None  # a W3C log, whose directives look like libsvm's comments
    kind, fitted = _kind(line), OTHER_FEATURES in expected.columns
    if not (kind or fitted) or _is_delimited(line, layout, expected):
        return None
    if not kind:  # it may be half a row
        number, line = next(lines, (0, b""))
        kind = _kind(line)
    elif not (fitted or CLICK.match(line)) and _kind(next(lines, (0, line))[1]) != kind:
        return None
    if not kind:
        return None
    from onlinectr.logs.formats import sparse

    if reason := sparse.unsupported_label(line):
        raise DataError(f"{text.source}, line {number}: {reason}")
    format: type[Sparse] = getattr(sparse, kind)
    return format(text.source, format.head, bool(re.match(rb"[^|]*('|[^\s|]\||\sqid:)", line)))


def _kind(line: bytes) -> str | None:
    return next((kind for kind, pattern in PATTERNS.items() if re.match(pattern, line)), None)


def _is_delimited(line: bytes, layout: Layout, expected: Expected) -> bool:
    """Whether a line is a header, or a row as the options describe it."""
    if layout.delimiter and layout.delimiter.encode() in line:
        return True
    known = expected.columns - expected.optional
    for delimiter in DELIMITERS:
        names = [normalise(cell.strip('"')) for cell in line.decode(errors="replace").split(delimiter)]
        if len(names) == len(layout.columns) > 1 and OTHER_FEATURES not in layout.columns:
            return True
        if 2 * len(known.intersection(names)) > len(known) or expected.label in names:
            return True
        if not known and not CLICK.match(line) and find_names(LABELS, names):
            return True
    return False
