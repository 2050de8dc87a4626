"""Typed values in the model file's JSON. Their keys are stated, so renaming a field doesn't break a saved model."""

import contextlib
import dataclasses
import types
from collections.abc import Iterator, Sequence
from typing import Any, get_args, get_origin

from onlinectr.errors import ModelError
from onlinectr.support.wording import shortened

JSON_TYPES: dict[Any, Any] = {str: str, bool: int, int: int, float: int | float}
JSON_TYPES |= dict.fromkeys([list, tuple, Sequence], list | tuple)


def stored(key: str, default: Any = dataclasses.MISSING, compare: bool = True) -> Any:
    """A dataclass field with its key in the file. A callable default is a factory."""
    how: Any = {"default_factory" if callable(default) else "default": default}
    return dataclasses.field(**how, compare=compare, metadata={"key": key})


def stored_fields(kind: Any) -> dict[str, dataclasses.Field]:
    return {field.metadata["key"]: field for field in dataclasses.fields(kind) if field.metadata}


def to_json(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {key: to_json(getattr(value, field.name)) for key, field in stored_fields(value).items()}
    if isinstance(value, dict):
        return {key: to_json(item) for key, item in value.items()}
    return list(map(to_json, value)) if isinstance(value, list | tuple) else value


def from_json(kind: Any, value: Any) -> Any:
    """Raises TypeError for a value of another kind. A key that the file lacks leaves its field at the default."""
    origin, inner = get_origin(kind), get_args(kind)
    if origin is types.UnionType:
        return None if value is None else from_json(inner[0], value)
    if kind is not Any and not isinstance(value, JSON_TYPES.get(origin or kind, dict)):
        raise TypeError(f"{shortened(repr(value))} is no {kind.__name__}")
    if dataclasses.is_dataclass(kind) and isinstance(kind, type):
        fields = stored_fields(kind)
        return kind(**{fields[key].name: from_json(fields[key].type, item) for key, item in value.items()})
    if origin is dict:
        return {key: from_json(inner[1], item) for key, item in value.items()}
    return (tuple if origin is tuple else list)(from_json(inner[0], item) for item in value) if origin else value


@contextlib.contextmanager
def restoring(what: str) -> Iterator[None]:
    """Around code that takes up saved state, or as its decorator: state of the wrong form is a ModelError."""
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ModelError(f"{what} is damaged ({type(error).__name__}: {error})") from None
