"""CuPy's RawKernel, on the work of launches.ts. Takes the source, the calls in a round and the rounds."""

import json
import os
import statistics
import sys
import tempfile
import time

source, calls, rounds = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
cache = tempfile.TemporaryDirectory()
os.environ["CUPY_CACHE_DIR"] = cache.name

import cupy
import numpy

x = cupy.asarray(numpy.random.default_rng(1).standard_normal(1024, numpy.float32))
out = cupy.empty_like(x)
kernel = cupy.RawKernel(source, "add_one")
# Made once, which favours CuPy: the other side converts and checks its arguments on every call.
grid, block, arguments = (4,), (256,), (out, x, numpy.int32(1024))

times = []
for _ in range(rounds + 1):
    start = time.perf_counter()
    for _ in range(calls):
        kernel(grid, block, arguments)
    cupy.cuda.Device().synchronize()
    times.append((time.perf_counter() - start) / calls * 1e6)
assert (out.get() == x.get() + 1).all()
print(json.dumps({"launch": statistics.median(times[1:])}))
