"""Times the cases of scripts/bench/support/line-cases.ts in PyTorch, and prints microseconds a call."""

import json
import sys

import torch
from timing import microseconds


def measure(job):
    shape, dtype, small = job["shape"], getattr(torch, job["dtype"]), job.get("isSmall")
    inputs = {
        "x": torch.randn(shape, dtype=dtype, device="cuda"),
        "w": torch.randn(shape[1], dtype=dtype, device="cuda"),
        "i": torch.zeros(shape if small else [], dtype=torch.int64, device="cuda"),
        "ids": torch.arange(shape[0] - 1, -1, -1, dtype=torch.int32, device="cuda"),
    }
    call = eval("lambda: " + job["expression"], {"torch": torch, "F": torch.nn.functional} | inputs)
    if job["compiles"]:
        torch.compiler.reset()
        call = torch.compile(call)
    if small:
        return microseconds(1000, call, rounds=3)
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(10):
            call()
    return microseconds(1, graph.replay, rounds=3) / 10


with torch.inference_mode():
    print(json.dumps([measure(job) for job in json.loads(sys.argv[1])]))
