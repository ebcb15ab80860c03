"""`node-kernels export` compiles the functions here that signature.json names. They also run in Python."""

import torch
import triton
import triton.language as tl


@triton.jit
def rms_norm_kernel(out, x, weight, width, eps, BLOCK: tl.constexpr):
    """One program for each row. It computes in float32, and rounds once."""
    start = tl.program_id(0).to(tl.int64) * width
    columns = tl.arange(0, BLOCK)
    inside = columns < width
    row = tl.load(x + start + columns, inside, other=0).to(tl.float32)
    row *= tl.rsqrt(tl.sum(row * row) / width + eps)
    if weight is not None:
        row *= tl.load(weight + columns, inside).to(tl.float32)
    tl.store(out + start + columns, row, inside)


def rms_norm(x, weight=None, eps=1e-6):
    rows, width = x.shape  # the caller's "...rows" arrive as one dimension
    out = torch.empty_like(x)
    # Each block size is compiled in, so signature.json has an example of each.
    block = 1024 if width <= 1024 else triton.next_power_of_2(width)
    rms_norm_kernel[(rows,)](out, x, weight, width, eps, BLOCK=block)
    return out
