"""Python's side of export.ts: the project's own export.py, timed the same way, in microseconds."""

import json
import sys

import torch
from timing import microseconds

sys.path.insert(0, sys.argv[1])
from export import rms_norm

times = []
for case in json.loads(sys.argv[2]):
    x, weight = (torch.randn(shape, dtype=torch.bfloat16, device="cuda") for shape in (case["shape"], case["shape"][1:]))
    times.append(microseconds(case["calls"], lambda: rms_norm(x, weight)))
print(json.dumps(times))
