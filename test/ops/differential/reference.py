"""Evaluates a batch of PyTorch expressions on the CPU: the expected results of the differential tests.

Reads a JSON list of {expression, inputs} from standard input. Writes a JSON list with {outputs} for each, or
{error} where PyTorch refuses. A tensor is {dtype, shape, bytes}, with its row-major bytes in base64.
"""

import base64
import json
import sys

import torch

torch.set_num_threads(1)


def decode(tensor):
    dtype = getattr(torch, tensor["dtype"])
    data = bytearray(base64.b64decode(tensor["bytes"]))
    flat = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
    return flat.reshape(tensor["shape"])


def encode(tensor):
    packed = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.reshape(-1))
    return {
        "dtype": str(tensor.dtype).removeprefix("torch."),
        "shape": list(tensor.shape),
        "bytes": base64.b64encode(packed.view(torch.uint8).numpy().tobytes()).decode(),
    }


def evaluate(case):
    inputs = {name: decode(tensor) for name, tensor in case["inputs"].items()}
    names = {"torch": torch, "F": torch.nn.functional, "Infinity": torch.inf, "NaN": torch.nan}
    try:
        result = eval(case["expression"], names | inputs)
    except (RuntimeError, IndexError, ValueError) as error:
        return {"error": str(error)}
    return {"outputs": [encode(output) for output in (result if isinstance(result, tuple) else [result])]}


json.dump([evaluate(case) for case in json.load(sys.stdin)], sys.stdout)
