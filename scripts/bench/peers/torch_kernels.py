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


silu, flash2, flash3, relu = map(load, sys.argv[5:], ["silu_and_mul", "fwd", "fwd", "relu"])
small, small_out, relu_out = (random(1, size, dtype=torch.float32) for size in (1024, 512, 1024))
large, large_out = random(16384, 8192), random(16384, 4096)
short = [random(1, 128, 4, 128) for _ in range(3)]
narrow = [random(4, 4096, 32, 64) for _ in range(3)]
wide = [random(4, 4096, 16, 128) for _ in range(3)]

silu(small_out, small)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    for _ in range(GRAPH_CALLS):
        silu(small_out, small)

with torch.inference_mode():
    call_time(lambda: silu(small_out, small))  # warms up, as the other side does
    figures = [
        call_time(lambda: silu(small_out, small)),
        call_time(lambda: silu(small.new_empty(1, 512), small)),
        call_time(graph.replay, GRAPH_CALLS),
        call_time(lambda: relu(relu_out, small)),
        call_time(lambda: flash3(*short, is_causal=True)),
        device_time(lambda: silu(large_out, large)),
        device_time(lambda: flash2(*narrow, None, None, 0.0, 0.125, True, -1, -1, 0.0, False, None)),
        device_time(lambda: flash3(*wide, is_causal=True)),
    ]
print(json.dumps(figures))
