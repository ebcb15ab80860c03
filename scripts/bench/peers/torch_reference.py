"""Prints, for each case that scripts/bench/support/torch-reference.ts saved, its relative error against float64 PyTorch.

A result that has the wrong shape, or is not a number, has an error of 1.
"""

import json
import sys

import catalogue_reference
import torch
import torch.nn.functional as F
from safetensors.torch import load_file


def gelu_tanh(x):
    return F.gelu(x, approximate="tanh")


def gated(combine):
    return lambda x: combine(*x.chunk(2, dim=-1))


def attention(q, k, v, causal=False):
    queries, keys = q.shape[1], k.shape[1]
    mask = torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries) if causal else None
    heads_first = [tensor.transpose(1, 2) for tensor in (q, k, v)]
    return F.scaled_dot_product_attention(*heads_first, attn_mask=mask, enable_gqa=True).transpose(1, 2)


def ragged_attention(q, k, v, queryOffsets, keyOffsets):
    pieces = [t.tensor_split(at[1:-1]) for t, at in ((q, queryOffsets), (k, keyOffsets), (v, keyOffsets))]
    return torch.cat([attention(*(t[None] for t in sequence), causal=True)[0] for sequence in zip(*pieces)])


def attention_gradients(q, k, v, grad):
    inputs = [tensor.requires_grad_() for tensor in (q, k, v)]
    return torch.autograd.grad(attention(*inputs), inputs, grad)


def rotary(x1, x2, cos, sin):
    return x1 * cos - x2 * sin, x1 * sin + x2 * cos


def rotary_table(positions, q, k, table):
    cos, sin = table[positions.long(), None].chunk(2, dim=-1)
    return tuple(torch.cat(rotary(*x.chunk(2, dim=-1), cos, sin), dim=-1) for x in (q, k))


def vision():
    # Only some cases need torchvision.
    import torchvision

    return torchvision.ops


RULES = {
    **catalogue_reference.RULES,
    "silu": lambda x: F.silu(x),
    "gelu": lambda x: F.gelu(x),
    "gelu_tanh": gelu_tanh,
    "gelu_new": gelu_tanh,
    "gelu_fast": gelu_tanh,
    "gelu_quick": lambda x: x * torch.sigmoid(1.702 * x),
    "silu_and_mul": gated(lambda a, b: F.silu(a) * b),
    "mul_and_silu": gated(lambda a, b: a * F.silu(b)),
    "gelu_and_mul": gated(lambda a, b: F.gelu(a) * b),
    "gelu_tanh_and_mul": gated(lambda a, b: gelu_tanh(a) * b),
    "fatrelu_and_mul": gated(lambda a, b: F.threshold(a, 0.5, 0) * b),
    "relu": lambda x: F.relu(x),
    "rotary": rotary,
    "rotary_table": rotary_table,
    "roi_align": lambda image, rois, **settings: vision().roi_align(image, rois, **settings),
    "nms": lambda boxes, scores, threshold: vision().nms(boxes, scores, threshold).double(),
    "layer_norm": lambda x, gamma, beta: F.layer_norm(x, gamma.shape, gamma, beta),
    "layer_norm_of_sum": lambda x, x1, residual, gamma, beta: F.layer_norm(x + x1 + residual, gamma.shape, gamma, beta),
    "reversed": lambda x: x.flip(0),
    "rms_norm": lambda x, gamma, epsilon=1e-5: F.rms_norm(x, gamma.shape, gamma, eps=epsilon),
    "attention": attention,
    "ragged_attention": ragged_attention,
    "attention_gradients": attention_gradients,
}


def error_of(tensors, index, rule, settings):
    prefix = f"{index}.in."
    inputs = {name.removeprefix(prefix): t.double() for name, t in tensors.items() if name.startswith(prefix)}
    expected = RULES[rule](**inputs, **settings)
    errors = []
    for number, wanted in enumerate(expected if isinstance(expected, tuple) else [expected]):
        found = tensors[f"{index}.out.{number}"].double()
        if found.shape != wanted.shape:
            return 1.0
        errors.append(((found - wanted).norm() / wanted.norm()).nan_to_num(1.0).item())
    return max(errors)


saved = load_file(sys.argv[1])
print(json.dumps([error_of(saved, index, *case) for index, case in enumerate(json.loads(sys.argv[2]))]))
