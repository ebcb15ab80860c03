"""Loads builds of fixtures/scale into one process with Python's `kernels`, and prints what each makes of [1, 2, 3]."""

import json
import sys
from pathlib import Path

import kernels
import torch

x = torch.tensor([1.0, 2.0, 3.0])
print(json.dumps([kernels.get_local_kernel(Path(path)).scale(x, 3).tolist() for path in sys.argv[1:]]))
