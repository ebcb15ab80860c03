"""The calls of scripts/bench/torch-calls.ts, through torch.ops. Prints microseconds of CPU time."""

import itertools
import json
import sys
import time

import torch

CALLS, ROUNDS, TENSORS = map(int, sys.argv[2:])
torch.ops.load_library(sys.argv[1])
relu = torch.ops._classic_relu_0123abc.relu.default


def call_time(call):
    def one_round():
        start = time.process_time()
        for _ in itertools.repeat(None, CALLS):
            call()
        return (time.process_time() - start) * 1e6 / CALLS

    return min(one_round() for _ in range(ROUNDS))


with torch.inference_mode():
    x, out = torch.ones(1, 8), torch.ones(1, 8)
    inputs = itertools.cycle([torch.ones(1, 8) for _ in range(TENSORS)])
    calls = [lambda: relu(out, x), lambda: relu(x.new_empty(1, 8), x), lambda: relu(out, next(inputs))]
    print(json.dumps([call_time(call) for call in calls]))
