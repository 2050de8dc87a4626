"""The form and the limits of a request, {"context": {...}, "candidates": [{...}, ...]}, and the errors for them."""

from typing import Any

import orjson

from onlinectr.errors import DataError
from onlinectr.support.wording import listed

MAX_BYTES = 8 << 20
MAX_CANDIDATES = 10_000
KEYS: dict[str, tuple[Any, str]] = {
    "context": (dict, "an object"),
    "candidates": (list, "a list of objects"),
    "models": (list, "a list of names"),
    "explore": (bool, "true or false"),
    "seed": (int, "an integer from 0 to 2^64 - 1"),
}


class TooLarge(DataError):
    """A request is past a limit on its size."""


def too_long() -> TooLarge:
    return TooLarge(f"the request is longer than the limit of {MAX_BYTES >> 20} MiB")


def check_form(body: bytes) -> dict[str, Any]:
    """Parse a request in Python, and raise an error that says what is wrong with it."""
    try:
        request = orjson.loads(body.decode())
    except UnicodeDecodeError:
        raise DataError("the request is not JSON: it is not UTF-8 text. Is it compressed?") from None
    except orjson.JSONDecodeError as cause:
        raise DataError(f"the request is not JSON: {cause.msg}, at character {cause.pos + 1}") from None
    if not isinstance(request, dict):
        raise DataError("the request is not a JSON object")
    if unknown := sorted(request.keys() - KEYS.keys()):
        raise DataError(f"a request has no key {listed(unknown) or repr('')}: its keys are {listed(KEYS)}")
    for key, value in request.items():
        if value is not None and not is_valid(key, value):
            raise DataError(f"{key} must be {KEYS[key][1]}")
    for number, candidate in enumerate(request.get("candidates") or (), 1):
        if not isinstance(candidate, dict):
            raise DataError(f"candidate {number} is not an object")
    if request.get("context") is None and request.get("candidates") is None:
        raise DataError("the request has neither a context nor candidates")
    return request


def is_valid(key: str, value: Any) -> bool:
    if type(value) is not KEYS[key][0]:
        return False
    if key == "models":
        return bool(value) and all(isinstance(name, str) for name in value)
    return key != "seed" or value >= 0
