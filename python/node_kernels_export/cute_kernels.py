"""Turns each call of a compiled CuTe DSL function into a step of the trace, and saves its object file.

Such a function launches its own kernels, and checks the dtypes, sizes and strides that it was compiled for.
"""

import ctypes
import functools
import hashlib
import inspect
import sys

import torch
from torch.utils._python_dispatch import _disable_current_modes

from .trace import Unsupported, example_of, fix, is_symbolic

DLPACK_CUDA = 2
DEVICE_TYPE_OFFSET = 8  # in a DLTensor


def example_capsule(tensor):
    """A DLPack capsule of a CUDA tensor with the example's layout. Its memory is never touched."""
    with _disable_current_modes():
        shape, strides = ([example_of(size) for size in each] for each in (tensor.shape, tensor.stride()))
        capsule = torch.utils.dlpack.to_dlpack(torch.empty_strided(shape, strides, dtype=tensor.dtype))
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    ctypes.c_int32.from_address(address + DEVICE_TYPE_OFFSET).value = DLPACK_CUDA
    return capsule


def fix_attributes(value, seen):
    """Replaces the symbols that a kernel object holds by their values, since those are compiled in."""
    if id(value) in seen or inspect.isclass(value) or inspect.ismodule(value) or torch.is_tensor(value):
        return
    seen.add(id(value))
    attributes = getattr(value, "__dict__", {})
    for name, attribute in attributes.items():
        attributes[name] = fix(attribute)
        fix_attributes(attributes[name], seen)


def is_stream(value):
    return type(value).__name__ in ("CUstream", "_FakeStream")


def describe_argument(trace, value):
    value = getattr(value, "traced_tensor", value)
    if torch.is_tensor(value):
        shape, strides = ([trace.expression(size) for size in each] for each in (value.shape, value.stride()))
        dtype = str(value.dtype).removeprefix("torch.")
        return {**trace.address(value), "dtype": dtype, "shape": shape, "strides": strides}
    if value is None or is_stream(value):
        return {"type": "none" if value is None else "stream"}
    for kind, name in ((bool, "bool"), (int, "i64"), (float, "fp64")):
        if isinstance(number := getattr(value, "value", value), kind):
            return {"type": name, "value": trace.expression(int(fix(number)) if kind is bool else number)}
    raise Unsupported(f"A {type(value).__name__} cannot be passed to an exported CuTe DSL function.")


def record_call(trace, compiled, *args):
    import cutlass

    # The underscore keeps the loader from offering the function as an op.
    name = "_cute_" + hashlib.sha256(str(compiled.ir_module).encode()).hexdigest()[:16]
    compiled.export_to_c(str(trace.work / f"{name}.o"), name, export_only_tvm_ffi_symbols=True)
    step = {"function": name, "arguments": [describe_argument(trace, each) for each in args]}
    # The DSL keeps no list of the functions that it has traced, so every module that uses it counts.
    for module_name, module in list(sys.modules.items()):
        if getattr(module, "__dict__", {}).get("cute") is cutlass.cute and not module_name.startswith("cutlass"):
            trace.device_modules.add(module_name)
    trace.add_step(step, cutlass.CUDA_VERSION.major)


def compile_for_example(compile_function, compiler, function, *args, **kwargs):
    """`cute.compile`, with a guard for each size and number that is compiled in."""
    values = [*args, *kwargs.values()]
    if not any(map(is_stream, values)):
        raise Unsupported("This function takes no stream, so it would not run on the caller's. Give it one.")
    fix_attributes(getattr(function, "__self__", function), set())
    for value in values:
        if hasattr(value, "traced_tensor"):
            fix([size for size, free in zip(value.traced_tensor.shape, value.dynamic_shapes_mask) if not free])

    def plain(value):
        return example_of(value) if is_symbolic(value) else fix(value)

    compiled = compile_function(compiler, function, *map(plain, args), **{k: plain(v) for k, v in kwargs.items()})
    for name, value in [*zip(inspect.signature(function).parameters, args), *kwargs.items()]:
        if name not in compiled.execution_args.signature.parameters:
            fix(value)
    return compiled


def install(trace):
    from cutlass import cute
    from cutlass.base_dsl.compiler import CompileCallable
    from cutlass.cutlass_dsl import tvm_ffi_provider as provider

    wrap_tensor = cute.runtime._Tensor.__init__

    def wrap_example(self, tensor, *args, **kwargs):
        wrap_tensor(self, example_capsule(tensor), *args, **{**kwargs, "enable_tvm_ffi": True})
        self.traced_tensor = tensor

    cute.runtime._Tensor.__init__ = wrap_example
    compiler = CompileCallable
    compiler._compile = functools.partialmethod(functools.partial(compile_for_example, compiler._compile))
    # The second kind of function turns keywords and defaults into positional arguments for the first.
    provider.TVMFFIJitCompiledFunction.__call__ = lambda self, *args: record_call(trace, self, *args)
    provider.TVMFFIJitCompiledFunction._create_tvm_ffi_function = lambda self: None
    provider.TVMFFIJitCompiledFunctionWithKwargs._create_tvm_ffi_function = lambda self: functools.partial(
        record_call, trace, self
    )
