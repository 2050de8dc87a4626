"""The rules of docs/hashing.md for a category, as `hash_value` and `write_plain` apply them."""

from onlinectr.logs.encoding.formatted import BY_MEANING, NEGATIVE, PERCENT, SEPARATOR, SPACING, UNIT
from onlinectr.logs.encoding.values import LONGEST_NUMBER, MISSING_WORDS
from onlinectr.model.graph.builder import TEXT, Tensor
from onlinectr.model.graph.decimals import NUMBER, Decimals
from onlinectr.model.graph.strings import any_of, find, find_all, joined, matches, replaced, rewritten, translated

PAD = r"[\x00-\x20]"
PADDED = f"{PAD}\\C*|\\C*{PAD}"
MISSING = f"{PAD}*{any_of(MISSING_WORDS)}?{PAD}*"
SHORT = f"\\C{{0,{LONGEST_NUMBER}}}"
WHOLE = r"-?\d+\.0+"
BOOLEANS = {word: word.lower() for word in ("true", "True", "TRUE", "false", "False", "FALSE")}
BITS = {"true": "1", "false": "0"}

SYMBOL = any_of(BY_MEANING[UNIT] + BY_MEANING[PERCENT] + BY_MEANING[SPACING])
MINUS = any_of(BY_MEANING[NEGATIVE])
THOUSANDS = any_of(BY_MEANING[SEPARATOR] + BY_MEANING[SPACING])
AMOUNT = rf"(?:(?:[1-9]\d{{0,2}}(?:{THOUSANDS}\d{{3}})+|\d+)(?:\.\d*)?|\.\d+)"
FORMATTED = f"(?:{SYMBOL}|{MINUS})*{AMOUNT}{SYMBOL}*|{SYMBOL}*{AMOUNT}{SYMBOL}*{MINUS}{SYMBOL}*"
LONG_FRACTION = rf"{PAD}*[-+]?\d*\.\d*[1-9]\d*(?:0|{PAD}){PAD}*"
ANY_CASE_TRUE = "[tT][rR][uU][eE]"
ANY_CASE_FALSE = "[fF][aA][lL][sS][eE]"


def with_exponent(version: int) -> str:
    signed = r"-?\d+(?:\.\d*)?[eE][-+]\d\d?"
    return signed if version < 3 else rf"{signed}|-?\d\.\d+[eE]\d\d?"


def unusual(version: int) -> str:
    """A pattern for the cells that `normalised` may change."""
    return "|".join([PADDED, any_of([*MISSING_WORDS, *BOOLEANS]), WHOLE, with_exponent(version)])


def trimmed(cells: Tensor) -> Tensor:
    """Without padding, and empty in place of a word for a missing value."""
    cells = rewritten(cells, PADDED, lambda cells: find(cells, r"[^\x00-\x20](?:.*[^\x00-\x20])?"))
    return cells.where(~matches(cells, any_of(MISSING_WORDS)), "")


def normalised(cells: Tensor, version: int, in_list: bool = False) -> Tensor:
    cells = trimmed(cells)
    as_bits = version > 1 and not in_list
    words = translated(cells, {word: BITS[lower] if as_bits else lower for word, lower in BOOLEANS.items()}, "")
    cells = cells.where(words.equals(""), words)
    short = matches(cells, SHORT)
    cells = replaced(cells, cells, short & matches(cells, WHOLE), lambda cells: find(cells, "^[^.]+"))
    scientific = short & matches(cells, with_exponent(version))
    return replaced(cells, cells, scientific, lambda cells: Decimals(cells).written_out())


def normalised_numbers(written: Tensor, version: int) -> Tensor:
    """For a column that is numeric too."""
    if version == 1:
        return normalised(written, version)
    cells = trimmed(written)
    formatted = matches(cells, FORMATTED) & ~matches(cells, NUMBER)
    short = matches(cells, SHORT)
    cells = replaced(cells, cells, short & formatted, plain)
    cells = replaced(cells, cells, short & matches(written, LONG_FRACTION), plain_unless_whole)
    cells = cells.where(~matches(cells, ANY_CASE_TRUE), "1")
    cells = cells.where(~matches(cells, ANY_CASE_FALSE), "0")
    return normalised(cells, version)


def plain_unless_whole(cells: Tensor) -> Tensor:
    numbers = Decimals(cells).numbers()
    return cells.where(numbers.equals(numbers.op("Floor")), plain(cells))


def plain(cells: Tensor) -> Tensor:
    """Formatted numbers without their symbols, or zeros at the end of a fraction."""
    amounts = joined(find_all(cells, r"[\d.]+"))
    amounts = find(amounts, r"^\d*(?:\.\d?(?:\d*[1-9])?)?")
    signs = matches(cells, f".*{MINUS}.*").choose("", "-", TEXT)
    exponents = matches(cells, ".*%.*").choose("", "e-2", TEXT)
    return signs.followed_by(amounts).followed_by(exponents)
