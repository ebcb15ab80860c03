"""Times the cases of scripts/bench/elementwise.ts in PyTorch, and prints microseconds a call."""

import json
import sys

import torch
from timing import microseconds

request = json.loads(sys.argv[1])
rows, columns, small = request["sizes"]
a, b = torch.randn(2, small, device="cuda")
x = torch.randn(rows, columns, dtype=torch.bfloat16, device="cuda")
g = torch.randn(columns, dtype=torch.bfloat16, device="cuda")
names = dict(torch=torch, F=torch.nn.functional, a=a, b=b, mask=a < b, x=x, g=g, turned=x.view(columns, rows).T)
names["images"] = torch.zeros(64, 512, 512, 3, dtype=torch.uint8, device="cuda")


def measure(job):
    call = eval("lambda: " + job["expression"], names)
    return microseconds(job["count"], torch.compile(call) if job["compiles"] else call)


with torch.inference_mode():
    print(json.dumps([measure(job) for job in request["jobs"]]))
