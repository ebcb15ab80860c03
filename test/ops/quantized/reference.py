"""Saves seeded random bytes in every format, with the values that the gguf package or PyTorch gives them.

Each case is "FORMAT/GROUP_SIZE/KIND". "wild" bytes are wholly random, so their scales include NaN, infinities and
subnormals. "tame" rows are drawn again until their values are small enough to be summed.
"""
import sys

import gguf
import numpy as np
import torch
from safetensors.numpy import save_file

ROWS, COLUMNS = 150, 1280
random = np.random.default_rng(16)
np.seterr(all="ignore")


def draw(*shape):
    return random.integers(0, 256, shape, dtype=np.uint8)


def blocks(name, kind):
    format = gguf.GGMLQuantizationType[name]
    weights, size = gguf.GGML_QUANT_SIZES[format]
    data = draw(ROWS * COLUMNS // weights, size)
    while kind == "tame" and (bad := ~(np.abs(gguf.dequantize(data, format)).max(1) < 2)).any():
        data[bad] = draw(bad.sum(), size)
    return data.reshape(ROWS, -1), gguf.dequantize(data, format).reshape(ROWS, -1)


def grouped(name, group_size, kind):
    groups = -(-COLUMNS // group_size)
    spread = lambda values: np.repeat(values, group_size, 1)[:, :COLUMNS]
    codes = draw(ROWS, COLUMNS // 2 if name == "INT4" else COLUMNS)
    scales = random.uniform(-0.005, 0.005, (ROWS, groups)).astype(np.float32)
    if name == "FP8":
        if kind == "tame":
            codes[codes % 128 == 127] = 0
        values = torch.from_numpy(codes).view(torch.float8_e4m3fn).float().numpy()
        return np.hstack([codes, scales.view(np.uint8)]), values * spread(scales)
    zeros = draw(ROWS, groups) % 17 if name == "INT4" else draw(ROWS, groups)
    values = np.stack([codes & 15, codes >> 4], -1).reshape(ROWS, -1) if name == "INT4" else codes
    return np.hstack([codes, scales.view(np.uint8), zeros]), (values.astype(np.float32) - spread(zeros)) * spread(scales)


path, *cases = sys.argv[1:]
tensors = {}
for case in cases:
    name, group_size, kind = case.split("/")
    is_grouped = name in ("FP8", "INT4", "INT8")
    data, values = grouped(name, int(group_size or COLUMNS), kind) if is_grouped else blocks(name, kind)
    tensors[f"{case}/bytes"], tensors[f"{case}/values"] = np.ascontiguousarray(data), np.ascontiguousarray(values)
save_file(tensors, path)
