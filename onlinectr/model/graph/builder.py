"""Writes an ONNX graph as Python expressions: `x * 2 + y.op("Log")` adds three nodes to it."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

TEXT = np.dtype(object)
IR_VERSION = 9
OPSETS = {"": 20, "ai.onnx.ml": 4, "com.microsoft": 1}  # 20 is the first with regular expressions
DOMAINS = {"LabelEncoder": "ai.onnx.ml", "MurmurHash3": "com.microsoft", "Tokenizer": "com.microsoft"}
END = 2**62  # of a slice


def elementwise(operator: str, dtype: Any = None, swapped: bool = False) -> Callable[["Tensor", Any], "Tensor"]:
    def method(self: "Tensor", other: Any) -> "Tensor":
        operands = [self, self.like(other)]
        return self.graph.op(operator, *operands[:: -1 if swapped else 1], dtype=dtype)

    return method


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. Its methods follow numpy's, and a constant operand takes its type."""

    graph: "Graph"
    name: str
    dtype: np.dtype

    __array_ufunc__ = None  # so that `array * tensor` comes here
    __add__ = __radd__ = elementwise("Add")
    __mul__ = __rmul__ = elementwise("Mul")
    __sub__ = elementwise("Sub")
    __rsub__ = elementwise("Sub", swapped=True)
    __truediv__ = elementwise("Div")
    __rtruediv__ = elementwise("Div", swapped=True)
    __mod__ = elementwise("Mod")
    __and__ = elementwise("And")
    __or__ = elementwise("Or")
    __lt__ = elementwise("Less", bool)
    __le__ = elementwise("LessOrEqual", bool)
    __gt__ = elementwise("Greater", bool)
    __ge__ = elementwise("GreaterOrEqual", bool)
    equals = elementwise("Equal", bool)
    minimum = elementwise("Min")
    maximum = elementwise("Max")
    followed_by = elementwise("StringConcat")

    def __invert__(self) -> "Tensor":
        return self.op("Not")

    def __neg__(self) -> "Tensor":
        return self.op("Neg")

    def __abs__(self) -> "Tensor":
        return self.op("Abs")

    def op(self, operator: str, *others: Any, **attributes: Any) -> "Tensor":
        return self.graph.op(operator, self, *others, **attributes)

    def like(self, value: Any) -> "Tensor":
        return self.graph.tensor(value, self.dtype)

    def astype(self, dtype: Any) -> "Tensor":
        return self.op("Cast", dtype=dtype, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def isnan(self) -> "Tensor":
        return self.op("IsNaN", dtype=bool)

    def clip(self, low: float, high: float) -> "Tensor":
        return self.op("Clip", self.like(low), self.like(high))

    def where(self, condition: "Tensor", otherwise: Any) -> "Tensor":
        """As in pandas: itself where the condition holds."""
        return self.graph.op("Where", condition, self, self.like(otherwise), dtype=self.dtype)

    def choose(self, if_false: Any, if_true: Any, dtype: Any) -> "Tensor":
        """One of two constants, by this mask."""
        return self.look_up(np.array([if_false, if_true], dtype))

    def look_up(self, table: np.ndarray) -> "Tensor":
        """`table[self]`"""
        return self.graph.op("Gather", table, self if self.dtype == np.int64 else self.astype(np.int64))

    def mapped(self, keys: np.ndarray, values: np.ndarray, default: Any) -> "Tensor":
        """Each number's entry in a hash table."""
        arrays = {"keys_tensor": keys, "values_tensor": values, "default_tensor": np.array([default], values.dtype)}
        attributes = {name: numpy_helper.from_array(array) for name, array in arrays.items()}
        return self.op("LabelEncoder", dtype=values.dtype, **attributes)

    def places_in(self, keys: np.ndarray) -> "Tensor":
        """Each integer's index among some distinct keys, or the number of those if it is none of them."""
        return self.mapped(keys.astype(np.int64), np.arange(len(keys)), len(keys))

    def take(self, indices: Any, axis: int = 0) -> "Tensor":
        return self.op("Gather", indices, axis=axis)

    def slice(self, axis: int, start: int, stop: int = END, step: int = 1) -> "Tensor":
        return self.op("Slice", [start], [stop], [axis], [step])

    def shape(self) -> "Tensor":
        return self.op("Shape", dtype=np.int64)

    def reshape(self, shape: Any) -> "Tensor":
        return self.op("Reshape", shape, allowzero=1)

    def expand_dims(self, axis: int) -> "Tensor":
        return self.op("Unsqueeze", [axis])

    def broadcast_to(self, shape: Any) -> "Tensor":
        return self.op("Expand", shape)

    def sum(self, axis: int, keepdims: bool = False) -> "Tensor":
        return self.op("ReduceSum", [axis], keepdims=keepdims)

    def max(self, axis: int | None = None, keepdims: bool = False) -> "Tensor":
        return self.op("ReduceMax", *([] if axis is None else [[axis]]), keepdims=keepdims)

    def min(self, axis: int | None = None, keepdims: bool = False) -> "Tensor":
        return self.op("ReduceMin", *([] if axis is None else [[axis]]), keepdims=keepdims)

    def any(self) -> "Tensor":
        return self.astype(np.float32).op("ReduceSum", keepdims=0) > 0

    def split(self, count: int, sizes: "Tensor | None" = None) -> list["Tensor"]:
        """Along the first axis: into parts of these sizes, or else into its `count` rows, each of size 1."""
        return self.graph.node("Split", [self, [1] * count if sizes is None else sizes], [self.dtype] * count)


@dataclass
class Scope:
    """The nodes and constants of a graph, or of a branch or a loop within it."""

    nodes: list[onnx.NodeProto] = field(default_factory=list)
    constants: list[onnx.TensorProto] = field(default_factory=list)


class Graph:
    def __init__(self) -> None:
        self.inputs: list[onnx.ValueInfoProto] = []
        self.scope = Scope()
        self.serials = itertools.count()

    def new(self, dtype: Any) -> Tensor:
        return Tensor(self, f" {next(self.serials)}", np.dtype(dtype))  # no column's name starts with a space

    def input(self, name: str, dtype: Any) -> Tensor:
        """One of any length."""
        tensor = Tensor(self, name, np.dtype(dtype))
        self.inputs.append(declared(tensor, [None]))
        return tensor

    def tensor(self, value: Any, dtype: Any = None) -> Tensor:
        """A tensor as it is, and anything else as a constant."""
        if isinstance(value, Tensor):
            return value
        array = np.asarray(value, dtype)
        constant = self.new(array.dtype)
        self.scope.constants.append(numpy_helper.from_array(array, constant.name))
        return constant

    def node(self, operator: str, inputs: Sequence[Any], dtypes: Sequence[Any], **attributes: Any) -> list[Tensor]:
        """An operator's outputs, which have these types. An input that is None is left out."""
        names = ["" if one is None else self.tensor(one).name for one in inputs]
        outputs = list(map(self.new, dtypes))
        node = helper.make_node(operator, names, [one.name for one in outputs], domain=DOMAINS.get(operator))
        node.attribute.extend(helper.make_attribute(name, value) for name, value in attributes.items())
        self.scope.nodes.append(node)
        return outputs

    def op(self, operator: str, *inputs: Any, dtype: Any = None, **attributes: Any) -> Tensor:
        """An operator's one output, by default of the type of its first input."""
        first = self.tensor(inputs[0])
        return self.node(operator, [first, *inputs[1:]], [dtype or first.dtype], **attributes)[0]

    def concatenate(self, tensors: Sequence[Any], axis: int = 0) -> Tensor:
        return self.op("Concat", *tensors, axis=axis) if tensors[1:] else self.tensor(tensors[0])

    def branch(
        self, condition: Tensor, then: Callable[[], list[Tensor]], otherwise: Callable[[], list[Tensor]]
    ) -> list[Tensor]:
        """The results of one of two functions. The other's nodes take no time."""
        branches = {}
        for name, function in ("then_branch", then), ("else_branch", otherwise):
            with self.nested():
                results = function()
                branches[name] = self.subgraph([], results)
        return self.node("If", [condition], [one.dtype for one in results], **branches)

    def repeat(self, value: Tensor, step: Callable[[Tensor], Tensor], needed: Callable[[Tensor], Tensor]) -> Tensor:
        """Replace a value by its `step`, for as long as that is `needed`."""
        with self.nested():
            before = self.new(value.dtype)
            inputs = [declared(self.new(np.int64), []), declared(self.new(bool), []), declared(before)]
            after = step(before)
            body = self.subgraph(inputs, [needed(after), after])
        return self.node("Loop", [None, needed(value), value], [value.dtype], body=body)[0]

    @contextlib.contextmanager
    def nested(self) -> Iterator[None]:
        outer, self.scope = self.scope, Scope()
        try:
            yield
        finally:
            self.scope = outer

    def subgraph(self, inputs: list[onnx.ValueInfoProto], results: list[Tensor]) -> onnx.GraphProto:
        own = {name for node in self.scope.nodes for name in node.output}
        outputs = [declared(one if one.name in own else one.op("Identity")) for one in results]
        return helper.make_graph(self.scope.nodes, "part", inputs, outputs, self.scope.constants)

    def finish(self, result: Tensor, name: str, metadata: dict[str, str]) -> bytes:
        """The file of a graph with one output."""
        self.scope.nodes.append(helper.make_node("Identity", [result.name], [name]))
        output = declared(Tensor(self, name, result.dtype), [None])
        opsets = [helper.make_opsetid(domain, version) for domain, version in OPSETS.items()]
        graph = helper.make_graph(self.scope.nodes, "onlinectr", self.inputs, [output])
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="onlinectr")
        model.graph.initializer.extend(self.scope.constants)  # last, since each call above copies the graph
        helper.set_model_props(model, metadata)
        return model.SerializeToString()


def declared(tensor: Tensor, shape: list[None] | None = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(tensor.name, helper.np_dtype_to_tensor_dtype(tensor.dtype), shape)
