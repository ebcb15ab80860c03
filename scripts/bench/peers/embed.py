"""Times sentence-transformers in float16, from text to vectors on the host. Takes a model and lists of texts as JSON."""

import json
import statistics
import sys
import time

from sentence_transformers import SentenceTransformer

model = SentenceTransformer(sys.argv[1], device="cuda").half()


def measure(texts):
    times = []
    for _ in range(30):
        start = time.perf_counter()
        vectors = model.encode(texts, batch_size=len(texts))
        times.append(1000 * (time.perf_counter() - start))
    return {"ms": statistics.median(times[10:]), "last": vectors[-1].tolist()}


print(json.dumps([measure(texts) for texts in json.loads(sys.argv[2])]))
