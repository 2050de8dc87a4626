"""The formats of an export, and which models each can hold."""

import contextlib
import importlib.util
from typing import BinaryIO

from onlinectr.errors import UsageError
from onlinectr.logs.outputs.files import create
from onlinectr.model import store
from onlinectr.model.export import json_export
from onlinectr.model.model import Model
from onlinectr.model.terms import nonlinear
from onlinectr.support.wording import listed

FORMATS = "json", "onnx"


def format_for(path: str | None, stated: str | None = None) -> str:
    """Unless it is stated, it goes by the path's suffix."""
    if stated not in (None, *FORMATS):
        raise UsageError(f"there is no export format {stated!r}; choose from {listed(FORMATS)}")
    return stated or ("onnx" if path and path.lower().endswith(".onnx") else "json")


def check_export(model: Model, format: str) -> None:
    """Refuse what the format can't express."""
    if names := nonlinear(model):
        raise UsageError(
            f"this model has {' and '.join(names)}, whose predictions are no sum of weights; "
            "to export, fit the default model, or --learner ftrl, adpredictor or sgd"
        )
    if format != "onnx":
        return
    if not importlib.util.find_spec("onnx"):
        raise UsageError("an ONNX export needs the onnx extra: pip install 'onlinectr[onnx]'")
    schema = model.schema
    if schema.sparse:
        raise UsageError(
            f"an ONNX graph can't read the name:value features of {listed(map(schema.title, schema.sparse))}; "
            "export this model as JSON"
        )
    if "probability" in map(schema.title, schema.features):
        raise UsageError("the column 'probability' has the name of the ONNX graph's output; rename it in the log")


def write_export(model: Model, checkpoint: str, format: str, out: BinaryIO) -> None:
    """For a model that `check_export` has passed. `checkpoint` is its id."""
    if format == "json":
        json_export.export(model, out)
    else:
        from onlinectr.model.export.onnx_export import as_onnx

        out.write(as_onnx(model, checkpoint))


def export_saved(model_path: str, path: str) -> None:
    """Export a model's file in the format of the path's suffix, and replace that path in one step."""
    checkpoint = store.load_checkpoint(model_path)
    with contextlib.ExitStack() as files:
        write_export(checkpoint.model, checkpoint.id, format_for(path), create(path, files))
