"""Times PyTorch's `linear` on the CPU. Takes {shapes, dtype, rounds}, and prints each shape's median microseconds."""

import json
import statistics
import sys
import timeit

import torch

job = json.loads(sys.argv[1])


def measure(rows, outputs, inputs):
    x, weight = (torch.randn(size, inputs, dtype=getattr(torch, job["dtype"])) for size in (rows, outputs))
    times = timeit.repeat(lambda: torch.nn.functional.linear(x, weight), number=1, repeat=job["rounds"] + 1)
    return statistics.median_high(times[1:]) * 1e6


print(json.dumps([measure(*shape) for shape in job["shapes"]]))
