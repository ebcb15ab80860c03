"""The wall-clock timing that the PyTorch peers share."""

import statistics
import time

import torch


def microseconds(count, step, rounds=5):
    """For each of `count` steps enqueued back to back: the median of `rounds`, after one to warm up."""
    times = []
    for _ in range(rounds + 1):
        start = time.perf_counter()
        for _ in range(count):
            step()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1e6 / count)
    return statistics.median(times[1:])
