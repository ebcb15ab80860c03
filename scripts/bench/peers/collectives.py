"""The host microseconds of each collective's call, in a group of one rank."""
import json
import os
import statistics
import sys
import time

import torch
import torch.distributed as dist

elements, calls, rounds = map(int, sys.argv[1:])
os.environ["NCCL_SOCKET_IFNAME"] = "lo"
dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
x, other = torch.zeros(elements, device="cuda"), torch.zeros(elements, device="cuda")


def host_time(call):
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        for _ in range(calls):
            call()
        times.append(1e6 * (time.perf_counter() - start) / calls)
        torch.cuda.synchronize()
    return statistics.median(times)


figures = {
    "allReduce": host_time(lambda: dist.all_reduce(x)),
    "allGather": host_time(lambda: dist.all_gather_into_tensor(other, x)),
    "reduceScatter": host_time(lambda: dist.reduce_scatter_tensor(x, other)),
    "broadcast": host_time(lambda: dist.broadcast(x, 0)),
}
dist.destroy_process_group()
print(json.dumps(figures))
