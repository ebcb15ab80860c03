"""PyTorch's side of calls.ts: the same work, timed the same way, in microseconds."""

import itertools
import json
import sys

import torch
from timing import microseconds

CALLS = 20_000
GRAPH_KERNELS = 100


def round_trip(size, count):
    array = torch.randn(size // 4, device="cuda").cpu().numpy()
    return microseconds(count, lambda: (torch.from_numpy(array).cuda() + 1).cpu().numpy(), rounds=3)


small = torch.randn(1024, device="cuda")
out = torch.empty_like(small)
lengths = itertools.cycle(range(1, 1001))
figures = {
    "allocating": microseconds(CALLS, lambda: small + 1),
    "outputGiven": microseconds(CALLS, lambda: torch.add(small, 1, out=out)),
    "newShapes": microseconds(CALLS, lambda: small[: next(lengths)] + 1, rounds=3),
}

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    for _ in range(GRAPH_KERNELS):
        small + 1
figures["replay"] = microseconds(CALLS // GRAPH_KERNELS, graph.replay) / GRAPH_KERNELS
figures["roundTrips"] = [round_trip(size, count) for size, count in json.loads(sys.argv[1])]

large = torch.randn(1 << 28, device="cuda")
transposed = large.view(16384, -1).t()
figures["streaming"] = microseconds(20, lambda: large + 1, rounds=9)
figures["cast"] = microseconds(20, lambda: large.to(torch.bfloat16))
figures["transpose"] = microseconds(3, transposed.contiguous)
figures["fill"] = microseconds(20, lambda: large.fill_(2))
print(json.dumps(figures))
