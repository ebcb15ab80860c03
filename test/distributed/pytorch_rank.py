"""A PyTorch rank, set up by a launcher's variables. It prints what it got as JSON."""
import json
import sys

import torch
import torch.distributed as dist

backend = sys.argv[1]
device = "cuda:0" if backend == "nccl" else "cpu"
dist.init_process_group(backend)
rank = dist.get_rank()
total = torch.tensor([1.0, 2.0, 3.0], device=device) * (rank + 1)
dist.all_reduce(total)
gathered = torch.empty(2, dtype=torch.int64, device=device)
dist.all_gather_into_tensor(gathered, torch.tensor([10 + rank], device=device))
print(json.dumps({"total": total.tolist(), "gathered": gathered.tolist()}))
dist.destroy_process_group()
