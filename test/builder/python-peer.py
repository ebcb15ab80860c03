"""Loads a kernel with Python's `kernels`, and prints the SHA-256 of what it makes of a file of floats."""

import hashlib
import json
import os
import shutil
import sys
from pathlib import Path

import numpy
import kernels
from kernels._internals.cli import main as kernels_command

mode, repo, backend, input_path = sys.argv[1:]
x = numpy.fromfile(input_path, numpy.float32).reshape(1024, 1024)


def add_one(kernel):
    if backend == "cpu":
        out = numpy.zeros_like(x)
        kernel.add_scalar(out, x, 1.0, None)
    else:
        import torch

        on_gpu = torch.zeros(x.shape, device="cuda")
        kernel.add_scalar(on_gpu, torch.from_numpy(x).cuda(), 1.0, None)
        out = on_gpu.cpu().numpy()
    return hashlib.sha256(out).hexdigest()


results = [add_one(kernels.get_kernel(repo, version=1, backend=backend, trust_remote_code=True))]
if mode == "lock":
    sys.argv[1:] = ["lock", "."]
    kernels_command()
else:
    # With no branch left in the cache, only the lockfile can lead to the commit.
    for refs in Path(os.environ["HF_HOME"]).glob("hub/*/refs"):
        shutil.rmtree(refs)
    results.append(add_one(kernels.load_kernel(repo, lockfile=Path("kernels.lock"), backend=backend)))
print(json.dumps(results))
