"""Times PyTorch's attention back ends, by the method of support/attention-timing.ts.

Takes a JSON list of jobs, and prints each one's microseconds a call, or null where the back end refuses it.
"""

import json
import statistics
import sys
import time

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

BACKENDS = {"cudnn": SDPBackend.CUDNN_ATTENTION, "flash": SDPBackend.FLASH_ATTENTION}


def measure(job):
    batch, heads, kv_heads, queries, keys, size, causal = job["shape"]

    def randn(rows, count):
        return torch.randn(batch, rows, count, size, device="cuda", dtype=torch.bfloat16).transpose(1, 2)

    def call(inputs):
        torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=causal, enable_gqa=heads != kv_heads)

    sets = [(randn(queries, heads), randn(keys, kv_heads), randn(keys, kv_heads)) for _ in range(job["sets"])]
    graph = torch.cuda.CUDAGraph()
    with sdpa_kernel(BACKENDS[job["backend"]]):
        try:
            call(sets[0])
        except RuntimeError:
            return None
        graph.capture_begin()
        for i in range(job["calls"]):
            call(sets[i % len(sets)])
        graph.capture_end()

    times = []
    for _ in range(job["rounds"]):
        torch.cuda.synchronize()
        time.sleep(job["restMs"] / 1000)
        events = [torch.cuda.Event(enable_timing=True) for _ in range(job["replays"] + 1)]
        for event in events:
            graph.replay()
            event.record()
        torch.cuda.synchronize()
        times += [start.elapsed_time(end) for start, end in zip(events, events[1:])]
    return statistics.median_high(times) * 1000 / job["calls"]


with torch.cuda.stream(torch.cuda.Stream()):
    print(json.dumps([measure(job) for job in json.loads(sys.argv[1])]))
