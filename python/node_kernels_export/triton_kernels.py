"""Turns each launch of a Triton kernel into a step of the trace, and compiles the kernel with no GPU."""

import hashlib
import math
import re

import torch
import triton
from torch.fx.experimental.symbolic_shapes import statically_known_true
from triton.backends.nvidia.compiler import get_ptxas
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import Autotuner, JITFunction, OutOfResources

from .trace import DIVISOR, Unsupported, byte_offset, example_of, fix, is_symbolic

INT32 = 2**31
MAX_GRID = (INT32 - 1, 65535, 65535)
# Ops of Triton's IR whose result points into the same tensor as their first operand.
POINTER_OPS = r"tt\.(?:addptr|advance|bitcast|broadcast|expand_dims|make_tensor_ptr|make_tensor_descriptor|splat)"
WRITING_OPS = r"tt\.(?:store|atomic_rmw \w+, \w+, \w+,|atomic_cas \w+, \w+,|descriptor_store)"

jit_run, jit_parse = JITFunction.run, JITFunction.parse
next_power_of_2 = triton.next_power_of_2.fn


class Pointer:
    """What Triton's compiler asks of a tensor."""

    def __init__(self, dtype, aligned):
        self.dtype, self.data_ptr = dtype, lambda: 0 if aligned else 1


def leaves(value):
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, tuple) else [value]


def runtime_arguments(kind, value):
    """The type and value of each argument that is not compiled in."""
    if isinstance(kind, tuple):
        return [pair for each in zip(kind, value) for pair in runtime_arguments(*each)]
    return [] if kind == "constexpr" else [(kind, value)]


def divisible_part(value):
    """The integer whose divisibility Triton compiles in for this argument, if there is one."""
    number = byte_offset(value) if torch.is_tensor(value) else value
    return number if type(number) in (int, torch.SymInt) else None


def written_arguments(compiled):
    """The indices of the runtime arguments that the kernel certainly writes through."""
    header, body = re.search(r"tt\.func public (.*?)\n(.*)", compiled.asm["ttir"], re.S).groups()
    roots = {name: index for index, name in enumerate(re.findall(r"(%[\w.$-]+):", header))}
    written = set()
    for line in body.splitlines():
        # The second form is a variable that a loop carries.
        for name, source in re.findall(rf"(%[\w.$-]+) = (?:{POINTER_OPS} )?(%[\w.$-]+)", line):
            roots[name] = roots.get(source)
        written.update(roots.get(name) for name in re.findall(rf"{WRITING_OPS} (%[\w.$-]+)", line))
    return written


class Launch:
    def __init__(self, trace, kernel, args, kwargs):
        self.trace, self.kernel = trace, kernel
        self.options = {key: fix(kwargs.pop(key)) for key in list(kwargs) if key not in kernel.arg_names}
        bound = kernel.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        self.arguments = bound.arguments
        for parameter in kernel.params:
            if parameter.is_constexpr or type(self.arguments[parameter.name]) is torch.SymBool:
                self.arguments[parameter.name] = fix(self.arguments[parameter.name])

    def stand_in(self, value, multiples):
        """A plain value that Triton specialises on only as far as `multiples` allows."""
        if isinstance(value, tuple):
            items = [self.stand_in(item, multiples) for item in value]
            return value._make(items) if hasattr(value, "_make") else tuple(items)
        if hasattr(value, "base") and not torch.is_tensor(value):
            raise Unsupported(f"A {type(value).__name__} cannot be exported. Pass the tensor to the kernel.")
        number = divisible_part(value)
        if number is None:
            return example_of(value)
        divisible = statically_known_true(number % DIVISOR == 0) or (
            is_symbolic(number) and number.node.expr in multiples
        )
        if torch.is_tensor(value):
            return Pointer(value.dtype, divisible)
        if not is_symbolic(number) or number.node.expr.is_Integer:
            return example_of(number)
        return (DIVISOR if -INT32 <= example_of(number) < INT32 else INT32) + (not divisible)

    def compile(self, multiples):
        arguments = {
            each.name: value if each.is_constexpr else self.stand_in(value, multiples)
            for each, value in zip(self.kernel.params, self.arguments.values())
        }
        compiled = jit_run(self.kernel, grid=None, warmup=True, **arguments, **self.options)
        if compiled.metadata.shared > self.trace.gpu["sharedMemory"]:
            raise OutOfResources(compiled.metadata.shared, self.trace.gpu["sharedMemory"], "shared memory")
        return compiled

    def builds(self):
        """One build for the multiples of 16 that the example has and that change the code, and one for any sizes."""
        numbers = map(divisible_part, leaves(tuple(self.arguments.values())))
        terms = {each.node.expr for each in numbers if is_symbolic(each) and each.node.expr.free_symbols}
        examples = self.trace.examples
        multiples = {term for term in terms if term.xreplace(examples) % DIVISOR == 0}
        fast = self.compile(multiples)
        for symbol in [each for each in examples if each.is_integer]:
            odd = {**examples, symbol: examples[symbol] + 1 - examples[symbol] % 2}
            fewer = {term for term in multiples if term.xreplace(odd) % DIVISOR == 0}
            if self.compile(fewer).asm["cubin"] == fast.asm["cubin"]:
                examples, multiples = odd, fewer
        return [(multiples, fast), (set(), self.compile(set()))] if multiples else [(multiples, fast)]

    def describe_build(self, multiples, compiled):
        cubin, metadata = compiled.asm["cubin"], compiled.metadata
        digest = hashlib.sha256(cubin).hexdigest()[:16]
        (self.trace.work / f"{digest}.cubin").write_bytes(cubin)
        return {
            "multiples": [self.trace.expression(term) for term in sorted(multiples, key=str)],
            "cubin": digest,
            "name": metadata.name,
            "threads": 32 * metadata.num_warps,
            "sharedBytes": metadata.shared,
            "clusterSize": metadata.num_ctas,
            "cooperative": bool(metadata.launch_cooperative_grid),
            "dependent": bool(metadata.launch_pdl),
        }

    def describe_argument(self, kind, value, written):
        if torch.is_tensor(value):
            return self.trace.address(value, written)
        if kind == "i32" and not -INT32 <= value < INT32:  # the comparison adds the guard
            raise Unsupported(f"{example_of(value)} does not fit the kernel's 32-bit argument.")
        return {"type": kind, "value": self.trace.expression(int(value) if type(value) is bool else value)}

    def record(self, grid):
        grid = (*(grid(self.arguments) if callable(grid) else grid), 1, 1)[:3]
        builds = self.builds()
        if not all(size <= limit for size, limit in zip(grid, MAX_GRID)):
            raise Unsupported(f"The grid {[example_of(size) for size in grid]} is larger than CUDA allows.")
        compiled = builds[0][1]
        values = runtime_arguments(tuple(compiled.src.signature.values()), self.arguments.values())
        written = written_arguments(compiled)
        arguments = [self.describe_argument(*pair, index in written) for index, pair in enumerate(values)]

        # Two pointers follow: scratch memory for descriptors that the kernel makes, and the profiler's.
        null = {"type": "u64", "value": self.trace.expression(0)}
        size = max(each.metadata.global_scratch_size * each.metadata.num_ctas for _, each in builds)
        scratch = self.trace.address(torch.empty(size * math.prod(grid), dtype=torch.uint8)) if size else null
        if re.search(r"\.entry [^)]*", compiled.asm["ptx"])[0].count(".param ") != len(values) + 2:
            raise Unsupported(f"Triton {triton.__version__} passes arguments in an unknown way. Update node-kernels.")
        step = {
            "grid": [self.trace.expression(size) for size in grid],
            "builds": [self.describe_build(*build) for build in builds],
            "arguments": [*arguments, scratch, null],
        }
        self.trace.add_step(step, int(get_ptxas(self.trace.gpu["sm"]).version.partition(".")[0]))


def run_autotuned(trace, tuner, args, kwargs):
    """With no GPU to time them on, takes the first configuration that the example allows and that fits."""
    name = tuner.base_fn.__name__
    wanted = trace.case["autotune"].get(name, {})
    tuner.nargs = dict(zip(tuner.arg_names, args))
    configs = tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs
    failure = None
    for config in (each for each in configs if wanted.items() <= each.all_kwargs().items()):
        settings = config.all_kwargs()
        try:
            if config.pre_hook:
                config.pre_hook({**tuner.nargs, **kwargs, **settings})
            tuner.fn.run(*args, **kwargs, **settings)
        except (OutOfResources, CompileTimeAssertionFailure) as error:
            failure = error
            continue
        if len(configs) > 1 and not wanted:
            trace.notes.append(f'{name} was not tuned, and has {settings}. Choose with "autotune" in the example.')
        return
    raise Unsupported(f"{name} has no configuration {f'with {wanted} ' if wanted else ''}that fits.") from failure


def guarded_power_of_2(n):
    """`triton.next_power_of_2`, with guards that admit every n for which the result is the same."""
    power = next_power_of_2(example_of(n))
    return power if not is_symbolic(n) or power // 2 < n <= power else next_power_of_2(fix(n))


def install(trace):
    def run(kernel, *args, grid, warmup, **kwargs):
        if warmup:
            raise Unsupported("A kernel that is compiled with warmup() cannot be exported. Launch kernel[grid].")
        for hook in kernel.pre_run_hooks:
            hook(*args, **kwargs)
        Launch(trace, kernel, args, kwargs).record(grid)

    def parse(function):
        trace.device_modules.update(("triton", function.__module__))
        return jit_parse(function)

    JITFunction.run, JITFunction.parse = run, parse
    Autotuner.run = lambda tuner, *args, **kwargs: run_autotuned(trace, tuner, args, kwargs)
    triton.next_power_of_2.fn = guarded_power_of_2
    torch.library.wrap_triton = lambda kernel: kernel
