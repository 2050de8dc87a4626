"""Reads and writes decimal numbers digit by digit, since onnxruntime's own conversions depend on the locale."""

import functools

import numpy as np

from onlinectr.batch import Array
from onlinectr.logs.encoding.values import LARGEST, POINT, POWERS, parse_number
from onlinectr.model.graph.builder import TEXT, Tensor
from onlinectr.model.graph.strings import find, find_all, joined, matches, padded, replaced, translated
from onlinectr.native.bytes import PADDING

EXACT = 15  # digits that a float64 always holds
INTEGER = rf"-?\d{{1,{EXACT}}}"
NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
SIGNIFICANT = 18  # digits that are read
FAR = 1 << 30  # past any digit
DIGITS = {str(digit): digit for digit in range(10)}


class Decimals:
    """The parts of cells that match NUMBER. Each has a row for each cell."""

    def __init__(self, cells: Tensor) -> None:
        self.graph = cells.graph
        self.negative = matches(cells, "-.*")
        digits = padded(find_all(find(cells, "^[^eE]+"), r"\d"))
        self.digits = translated(digits, DIGITS, 0)
        self.count = count_in(digits)
        self.places = self.graph.op("Range", 0, self.digits.shape().take(1), 1)
        whole_digits = padded(find_all(find(cells, r"^[-+]?\d+"), r"\d"))
        exponents = find(find(cells, "[eE].+"), r"-?\d+")
        exponents = exponents.where(~exponents.equals(""), "0").astype(np.int64).clip(-FAR, FAR)
        # The place of the first digit after the point, once the exponent has moved that.
        self.point = count_in(whole_digits) + exponents.expand_dims(1)
        self.first = self.places.where(self.digits > 0, FAR).min(1, keepdims=True)  # that isn't 0

    def end(self, digits: Tensor) -> Tensor:
        """The place after the last digit that isn't 0."""
        return (self.places + 1).where(digits > 0, 0).max(1, keepdims=True)

    def numbers(self) -> Tensor:
        """As `parse_number` gives them."""
        digits = self.digits.where(self.places < self.first + SIGNIFICANT, 0)
        end = self.end(digits).maximum(self.count.minimum(self.first + EXACT))
        tens = (end - 1 - self.places).clip(0, SIGNIFICANT).look_up(10 ** np.arange(SIGNIFICANT + 1))
        mantissas = (digits * tens).op("CumSum", 1).slice(1, -1).astype(np.float64)  # ReduceSum may round
        power = self.point - end

        def scale(power: Tensor) -> Tensor:
            return power.clip(0, len(POWERS) - 1).look_up(POWERS)

        sizes = (mantissas * scale(power)).minimum(LARGEST) / scale(-power) / scale(-power - (len(POWERS) - 1))
        return sizes.take(0, axis=1) * self.negative.choose(1, -1, np.float64)

    def written_out(self) -> Tensor:
        """Without an exponent, or a needless zero."""
        end = self.end(self.digits)
        point = self.point.where(end > 0, 1)
        start = self.first.minimum(point - 1)
        end = end.maximum(point)
        places = start + self.graph.op("Range", 0, (end - start).max(), 1)
        last = self.places.take(-1)  # which holds a 0
        digits = self.digits.op("GatherElements", places.where(places >= 0, last).minimum(last), axis=1)
        table = np.array([*DIGITS, *(f".{digit}" for digit in DIGITS), ""], TEXT)
        entries = digits + places.equals(point).astype(np.int64) * 10
        pieces = entries.where(places < end, len(table) - 1).look_up(table)
        return self.negative.choose("", "-", TEXT).followed_by(joined(pieces))


def count_in(pieces: Tensor) -> Tensor:
    return (~pieces.equals("")).astype(np.int64).sum(1, keepdims=True)


def numbers_in(cells: Tensor) -> Tensor:
    """float64, with NaN for a cell that is no number. The cells have been trimmed."""
    integers = matches(cells, INTEGER)
    numbers = cells.where(integers, "0").astype(np.int64).astype(np.float64).where(integers, np.nan)
    return replaced(numbers, cells, matches(cells, NUMBER) & ~integers, lambda cells: Decimals(cells).numbers())


def as_parsed(numbers: Tensor) -> Tensor:
    """The numbers that `parse_number` reads from these numbers' text, as far as that matters to their bins.

    It may miss the last bit of a number with over 15 digits, and so puts 0.9999999999999999 in the bin of 1.
    """
    misread = numbers.mapped(*misread_numbers(), np.nan)
    return numbers.where(misread.isnan(), misread)


@functools.cache
def misread_numbers() -> tuple[Array, Array]:
    """Of the numbers at or just below a round one, those that are read on its other side, and what they are read as."""
    edges = np.ldexp(np.arange(32.0, 64), np.arange(-50, 50)[:, None]).ravel()
    numbers = np.append(edges, np.nextafter(edges, 0))
    texts = [bytearray(repr(number).encode()) for number in numbers.tolist()]
    read = np.array(
        [parse_number(np.frombuffer(text + bytes(PADDING), np.uint8), 0, len(text), POINT) for text in texts]
    )
    crossed = (numbers < np.tile(edges, 2)) != (read < np.tile(edges, 2))
    return np.append(numbers[crossed], -numbers[crossed]), np.append(read[crossed], -read[crossed])
