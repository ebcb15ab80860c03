"""Downloads model.bin of the repo named on the command line with huggingface_hub."""

import json
import os
import re
import sys
import time

from huggingface_hub import hf_hub_download

start = time.perf_counter()
path = hf_hub_download(sys.argv[1], "model.bin")
seconds = time.perf_counter() - start
# getrusage would report the parent's peak, which a child inherits.
with open("/proc/self/status") as status:
    peak_kib = int(re.search(r"VmHWM:\s+(\d+)", status.read()).group(1))
print(json.dumps({"bytes": os.path.getsize(path), "seconds": seconds, "peakMib": peak_kib / 1024}))
