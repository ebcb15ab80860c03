"""Times PyTorch's `linear`, which is cuBLAS, by the method of support/matmul-timing.ts.

Takes a JSON list of jobs, and prints each one's microseconds a call.
"""

import json
import statistics
import sys
import time

import torch
import torch.nn.functional as F


def measure(job):
    rows, outputs, inputs = job["shape"]

    def randn(*shape):
        return torch.randn(*shape, device="cuda", dtype=getattr(torch, job["dtype"]))

    x, bias = randn(rows, inputs), randn(outputs)
    weights = [randn(outputs, inputs) for _ in range(job["calls"])]

    def call(weight):
        return F.gelu(F.linear(x, weight, bias)) if job["gelu"] else F.linear(x, weight)

    call(weights[0])
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    for weight in weights:
        call(weight)
    graph.capture_end()

    torch.cuda.synchronize()
    time.sleep(job["restMs"] / 1000)
    events = [torch.cuda.Event(enable_timing=True) for _ in range(job["replays"] + 1)]
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    return statistics.median_high(start.elapsed_time(end) for start, end in zip(events, events[1:])) * 1000 / job["calls"]


with torch.cuda.stream(torch.cuda.Stream()):
    print(json.dumps([measure(job) for job in json.loads(sys.argv[1])]))
