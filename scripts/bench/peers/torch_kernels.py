"""The work of scripts/bench/torch-kernels.ts, on the same binaries, through torch.ops. Prints microseconds."""

import json
import statistics
import sys

import torch
from timing import microseconds

CALLS, GRAPH_CALLS, LAUNCHES, ROUNDS = map(int, sys.argv[1:5])


def load(path, name):
    """The op's own overload object, which is the quickest way to call it from Python."""
    before = set(torch._C._dispatch_get_all_op_names())
    torch.ops.load_library(path)
    namespace = (set(torch._C._dispatch_get_all_op_names()) - before).pop().split("::")[0]
    return getattr(getattr(torch.ops, namespace), name).default


def call_time(call, calls_each=1):
    return microseconds(CALLS // calls_each, call, ROUNDS) / calls_each


def device_time(call):
    times = []
    for _ in range(ROUNDS + 1):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        call()
        start.record()
        for _ in range(LAUNCHES):
            call()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1000 / LAUNCHES)
    return statistics.median(times[1:])


def random(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, dtype=dtype, device="cuda")


def activation(path):
    silu = load(path, "silu_and_mul")
    small, small_out = (random(1, size, dtype=torch.float32) for size in (1024, 512))
    large, large_out = random(16384, 8192), random(16384, 4096)
    silu(small_out, small)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(GRAPH_CALLS):
            silu(small_out, small)
    return lambda: [
        call_time(lambda: silu(small_out, small)),
        call_time(lambda: silu(small.new_empty(1, 512), small)),
        call_time(graph.replay, GRAPH_CALLS),
        device_time(lambda: silu(large_out, large)),
    ]


def classic_relu(path):
    relu = load(path, "relu")
    small, small_out = (random(1, 1024, dtype=torch.float32) for _ in range(2))
    large, large_out = (random(16384, 4096, dtype=torch.float32) for _ in range(2))
    return lambda: [
        call_time(lambda: relu(small_out, small)),
        call_time(lambda: relu(torch.empty_like(small), small)),
        device_time(lambda: relu(large_out, large)),
    ]


def flash_attention_2(path):
    forward = load(path, "fwd")
    long = [random(4, 4096, 32, 64) for _ in range(3)]
    return lambda: [device_time(lambda: forward(*long, None, None, 0.0, 0.125, True, -1, -1, 0.0, False, None))]


def flash_attention_3(path):
    forward = load(path, "fwd")
    short, long = ([random(*shape) for _ in range(3)] for shape in [(1, 128, 4, 128), (4, 4096, 16, 128)])
    return lambda: [
        call_time(lambda: forward(*short, is_causal=True)),
        device_time(lambda: forward(*long, is_causal=True)),
    ]


# Each loads a binary, and gives the function that times it.
WORK = {"activation": activation, "relu": classic_relu, "flash-attn2": flash_attention_2, "flash-attn3": flash_attention_3}

figures = []
with torch.inference_mode():
    for name, path in json.loads(sys.argv[5]).items():
        measure = WORK[name](path)
        if not figures:
            measure()  # warms up, as the other side does
        figures += measure()
print(json.dumps(figures))
