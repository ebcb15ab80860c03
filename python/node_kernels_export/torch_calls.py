"""Runs a wrapper's torch calls on fake tensors. Allocations, views, fills and copies can be exported."""

import contextlib
import sys

import torch
import triton
import triton.language as tl
from torch._dispatch.python import enable_python_dispatcher
from torch._library.custom_ops import OPDEFS
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from .pretend_gpu import DEVICE
from .trace import DIVISOR, SYMBOLIC, Unsupported, byte_offset, fix, is_always_contiguous

ALLOCATIONS = {"empty", "empty_strided", "empty_like", "new_empty", "new_empty_strided"}
FILLS = {"zeros": 0, "ones": 1, "full": None}
BLOCK = 1024


@triton.jit
def assign_kernel(target, source, VALUE: tl.constexpr, count, sizes, to_strides, from_strides, BLOCK: tl.constexpr):
    """Copies `source`, or fills with VALUE. The sizes and strides start at the innermost dimension."""
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = index < count
    for dim in tl.static_range(len(sizes)):
        position = index if dim == len(sizes) - 1 else index % sizes[dim]
        index //= sizes[dim]
        target += position * to_strides[dim]
        if VALUE is None:
            source += position * from_strides[dim]
    if VALUE is None:
        tl.store(target, tl.load(source, inside).to(target.dtype.element_ty), inside)
    else:
        tl.store(target, tl.full([BLOCK], VALUE, target.dtype.element_ty), inside)


def assign(target, source):
    """`target[...] = source`, for a tensor or a number."""
    is_copy = torch.is_tensor(source)
    pair = (target, source.expand(target.shape) if is_copy else target)
    count = target.numel()
    if all(map(is_always_contiguous, pair)):
        layout = [(count,), (1,), (1,)]
    else:
        layout = [tuple(each)[::-1] for each in (target.shape, pair[0].stride(), pair[1].stride())]
    assign_kernel[(triton.cdiv(count, BLOCK),)](*pair, None if is_copy else source, count, *layout, BLOCK)
    return target


class Recorder(TorchDispatchMode):
    """Sees each ATen op. Fake mode is on only in here, because some wrappers launch nothing if they find it on."""

    def __init__(self, trace):
        super().__init__()
        self.trace = trace
        self.fake = FakeTensorMode(shape_env=trace.shapes, allow_non_fake_inputs=True)
        self.fake.cache_enabled = False  # its keys would hash the symbols

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        with self.fake:
            return self.run(op, op.overloadpacket.__name__, args, kwargs or {})

    def run(self, op, name, args, kwargs):
        filled = name.removeprefix("new_").removesuffix("_like")
        if op.namespace == "prim" or name.startswith("sym_"):
            return op(*args, **kwargs)
        if name != "lift_fresh" and (op.is_view or name == "_unsafe_view" or torch.Tag.inplace_view in op.tags):
            return op(*args, **kwargs)
        if name in ALLOCATIONS:
            return self.trace.add_buffer(op(*args, **kwargs))
        if filled in FILLS:
            return assign(self.trace.add_buffer(op(*args, **kwargs)), args[-1] if filled == "full" else FILLS[filled])
        if name in ("clone", "_to_copy"):
            like = {key: kwargs[key] for key in ("dtype", "memory_format") if key in kwargs}
            return assign(self.trace.add_buffer(torch.empty_like(args[0], **like)), args[0])
        if name in ("copy_", "fill_", "zero_"):
            return assign(args[0], 0 if name == "zero_" else args[1])
        if name == "_local_scalar_dense":
            raise Unsupported("This reads a tensor's value on the host. Pass the value as an argument.")
        raise Unsupported(
            f"This calls {op}. Besides launching kernels, a function may only allocate, view, fill, copy and "
            "convert tensors. Do this step in a kernel, or leave it to the caller."
        )


class Address:
    """What `data_ptr()` gives. Before the call, all that is known is that each buffer is aligned to 16 bytes."""

    def __init__(self, tensor):
        self.offset = byte_offset(tensor)

    def __mod__(self, alignment):
        return self.offset % alignment if DIVISOR % alignment == 0 else self.refuse()

    def refuse(self, *_):
        raise Unsupported("A tensor has no address until the call. Pass the tensor itself to the kernel.")

    __eq__ = __hash__ = __index__ = __add__ = __bool__ = refuse


class AsCuda(TorchFunctionMode):
    """The fake tensors are on the CPU, which every build of torch has. The author's code sees them on a GPU."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        operator = getattr(function, "overloadpacket", function)
        if custom_op := OPDEFS.get(getattr(operator, "_qualified_op_name", "")):
            with self:
                return custom_op._init_fn(*args, **kwargs)
        if function == torch.Tensor.is_cuda.__get__:
            return True
        if function is torch.Tensor.cuda:
            return args[0]
        if function is torch.Tensor.data_ptr:
            return Address(args[0])
        if function is torch.Tensor.to:
            args = ["cpu" if isinstance(each, (str, torch.device)) else each for each in args]
        return function(*args, **{key: "cpu" if key == "device" else value for key, value in kwargs.items()})


def disguise_symbols():
    """Lets the author's code treat a symbol as a number: test its class with `isinstance`, and hash it."""

    def attribute(symbol, name):
        if name == "__class__":
            caller = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
            if caller not in ("torch", "sympy"):
                return SYMBOLIC[type(symbol)]
        return object.__getattribute__(symbol, name)

    for kind in SYMBOLIC:
        kind.__getattribute__ = attribute
        kind.__hash__ = lambda symbol: hash(fix(symbol))


@contextlib.contextmanager
def recording(trace):
    disguise_symbols()
    real_device = FakeTensor.device.fget
    # torch turns a function mode off while that mode handles a call.
    FakeTensor.device = property(lambda x: DEVICE if torch._C._len_torch_function_stack() else real_device(x))
    with torch.no_grad(), enable_python_dispatcher(), Recorder(trace), AsCuda():
        yield
