"""The record of one call, and the symbols that stand for its sizes and numbers."""

import math

import sympy
import torch
from torch._dynamo.source import ConstantSource
from torch.fx.experimental import _config
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, statically_known_true

SYMBOLIC = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
# Triton vectorises loads and stores where it knows addresses and integers to be multiples of this.
DIVISOR = 16

# Otherwise torch takes every size to be at least 2, and records no guard for that.
_config.backed_size_oblivious = True


class Unsupported(Exception):
    """The author's code does something that cannot be exported. The message is for the author."""


def is_symbolic(value):
    return type(value) in SYMBOLIC


def example_of(value):
    """A number's value in the example. This adds no guard."""
    return value.node.hint if is_symbolic(value) else value


def fix(value):
    """A number's value in the example, with a guard that it has this value."""
    if type(value) in (tuple, list, torch.Size):
        return type(value)(map(fix, value))
    return SYMBOLIC[type(value)](value) if is_symbolic(value) else value


def byte_offset(tensor):
    return tensor.storage_offset() * tensor.element_size()


def is_always_contiguous(tensor):
    """Unlike `is_contiguous()`, this adds no guard. That would refuse a transposed matrix with one row."""
    sizes, strides = tensor.shape, tensor.stride()
    return all(
        statically_known_true(size == 1) or statically_known_true(stride == math.prod(sizes[dim + 1 :]))
        for dim, (size, stride) in enumerate(zip(sizes, strides))
    )


def storage_key(tensor):
    return tensor.untyped_storage()._cdata


class Trace:
    def __init__(self, work, gpu, case):
        self.work, self.gpu, self.case = work, gpu, case
        self.shapes = ShapeEnv(specialize_zero_one=False, duck_shape=False)
        self.names = {}  # by symbol
        self.examples = {}  # by symbol
        self.buffers = {}  # by storage
        self.steps, self.notes, self.cuda_major = [], [], 0
        self.device_modules = set()  # the names of the modules whose functions are compiled
        self._used = set()
        self._alive = []  # so that no storage's address is used twice

    def symbol(self, name, kind, example):
        source = ConstantSource(f"n{len(self.names)}")
        example = float(example) if kind == "float" else example
        symbol = self.shapes.create_symbol(example, source, DimDynamic.DYNAMIC, positive=kind == "size" or None)
        self.names[symbol], self.examples[symbol] = name, sympy.sympify(example)
        if kind == "float":
            return self.shapes.create_symfloatnode(symbol, hint=example)
        return self.shapes.create_symintnode(symbol, hint=example)

    def expression(self, value):
        """A number or condition as JSON: a symbol's name, or an operator and its operands."""
        term = sympy.sympify(value.node.expr if is_symbolic(value) else value)
        if term.is_Symbol:
            return self.names[term]
        if term.is_Integer:
            return ["Integer", str(term)]
        if term.is_Float or term.is_infinite or term is sympy.nan:
            return ["Float", repr(float(term))]
        return [type(term).__name__, *map(self.expression, term.args)]

    def add_buffer(self, tensor):
        self._alive.append(tensor)
        size = self.expression(tensor.untyped_storage().nbytes())
        self.buffers[storage_key(tensor)] = {"index": len(self.buffers), "bytes": size}
        return tensor

    def buffer_of(self, tensor):
        if storage_key(tensor) not in self.buffers:
            raise Unsupported("This tensor was made before the call. Pass it to the function as an argument.")
        return self.buffers[storage_key(tensor)]

    def address(self, tensor, written=False):
        buffer = self.buffer_of(tensor)
        if written and buffer.get("role") == "input":
            raise Unsupported(f'This writes to {buffer["argument"]}. Give it "role": "inout" in signature.json.')
        self._used.add(buffer["index"])
        return {"buffer": buffer["index"], "offset": self.expression(byte_offset(tensor))}

    def add_step(self, step, cuda_major):
        self.steps.append(step)
        self.cuda_major = max(self.cuda_major, cuda_major)

    def make_arguments(self):
        self._numbers = {number["name"]: self.symbol(**number) for number in self.case["numbers"]}
        return [self._argument(each) for each in self.case["arguments"] if each.get("role") != "output"]

    def _argument(self, argument):
        if "shape" not in argument:
            return self._numbers.get(argument["name"], argument["value"])
        tensor = torch.empty(self._shape(argument), dtype=getattr(torch, argument["dtype"]))
        self.buffer_of(tensor).update(argument=argument["name"], role=argument["role"])
        return tensor

    def _shape(self, argument):
        def size(factors, divisor):
            return (math.prod(self._numbers.get(each, each) for each in factors) + divisor - 1) // divisor

        return tuple(size(term["factors"], term["divisor"]) for term in argument["shape"])

    def finish(self, result):
        """Makes the buffers of the returned tensors those of the output arguments."""
        outputs = [each for each in self.case["arguments"] if each.get("role") == "output"]
        tensors = [] if result is None else result if isinstance(result, (tuple, list)) else [result]
        if len(tensors) != len(outputs) or not all(map(torch.is_tensor, tensors)):
            names = ", ".join(output["name"] for output in outputs) or "none"
            raise Unsupported(f"The function must return a tensor for each output ({names}), and nothing else.")
        for output, tensor in zip(outputs, tensors):
            self._bind_output(output, tensor)
        if not self.steps:
            raise Unsupported("The function launched no kernel.")

    def _bind_output(self, output, tensor):
        name, dtype, shape = output["name"], getattr(torch, output["dtype"]), self._shape(output)
        if (tensor.dtype, tensor.dim()) != (dtype, len(shape)) or tuple(tensor.shape) != shape:
            found, declared = ([example_of(size) for size in each] for each in (tensor.shape, shape))
            raise Unsupported(f"{name} is {tensor.dtype} {found}, but signature.json says {dtype} {declared}.")
        buffer = self.buffer_of(tensor)
        if "argument" not in buffer and buffer["index"] not in self._used:
            raise Unsupported(f"No kernel writes the output {name}.")
        whole = tensor.untyped_storage().nbytes() == tensor.numel() * tensor.element_size()
        if "argument" in buffer or not (whole and is_always_contiguous(tensor)):
            buffer = self.buffer_of(torch.empty(shape, dtype=dtype).copy_(tensor))
        buffer["argument"] = name

    def result(self):
        asserts = [each for group in self.shapes.deferred_runtime_asserts.values() for each in group]
        return {
            "guards": [self.expression(guard.expr) for guard in [*self.shapes.guards, *asserts]],
            "buffers": [buffer for buffer in self.buffers.values() if buffer["index"] in self._used],
            "steps": self.steps,
            "notes": self.notes,
            "cudaMajor": self.cuda_major,
        }
