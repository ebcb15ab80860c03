"""Writes GGUF files with llama.cpp's conventions: convert.py FOLDER

Each subfolder has a float32 checkpoint, and a request.json with the architecture and its keys. It gets F32.gguf, and
a Q8_0 model in shards whose tensors are joined wherever llama.cpp allows. The `gguf` package supplies the names.
"""

import json
import re
import sys
from pathlib import Path

import gguf
import numpy as np
from safetensors.numpy import load_file

JOINTS = {
    "ffn_gate_up_exps": ["ffn_gate_exps", "ffn_up_exps"],
    "attn_qkv_gate": ["attn_qkv", "attn_gate"],
    "ssm_beta_alpha": ["ssm_beta", "ssm_alpha"],
    "attn_qkv": ["attn_q", "attn_k", "attn_v"],
}


def tile_value_heads(values, config, axis=0, start=0):
    """Puts the value heads in an order where head i belongs to key head i mod K."""
    keys, heads = config["linear_num_key_heads"], config["linear_num_value_heads"]
    size = (values.shape[axis] - start) // heads
    sources = [(head % keys) * (heads // keys) + head // keys for head in range(heads)]
    return values.take([*range(start), *(start + head * size + i for head in sources for i in range(size))], axis)


def interleave_rotary(values, heads):
    size = len(values) // heads
    return values[[head * size + i // 2 + (i % 2) * size // 2 for head in range(heads) for i in range(size)]]


def convert(name, values, architecture, config):
    if architecture in ("llama", "smollm3") and re.search(r"\.[qk]_proj", name):
        return interleave_rotary(values, config["num_attention_heads" if "q_proj" in name else "num_key_value_heads"])
    if "linear_attn" in name:
        if "in_proj_qkv" in name or "conv1d" in name:
            start = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"]
            return tile_value_heads(values.squeeze(), config, start=start)
        if "norm" in name:
            return values
        return tile_value_heads(-np.exp(values) if "A_log" in name else values, config, axis=int("out_proj" in name))
    if architecture.startswith(("qwen35", "gemma3")) and name.endswith("norm.weight"):
        return values + 1
    return values.squeeze() if "shared_expert_gate" in name else values


def tensors_of(folder, architecture, config):
    kind = next(kind for kind, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(kind, config["num_hidden_layers"])
    stacks = {}
    for name, values in sorted(load_file(folder / "model.safetensors").items()):
        name = name.replace("language_model.", "")
        plain = re.sub(r"experts\.\d+\.", "experts.", name).replace("dt_bias", "dt_proj.bias")
        stored = names.get_name(plain, try_suffixes=(".weight", ".bias"))
        stacks.setdefault(stored, []).append(convert(name, values, architecture, config))
    return {name: np.stack(stack) if "_exps" in name else stack[0] for name, stack in stacks.items()}


def join(tensors):
    tensors = dict(tensors)
    for joint, parts in JOINTS.items():
        for first in [name for name in tensors if f".{parts[0]}." in name]:
            names = [first.replace(parts[0], part) for part in parts]
            if all(name in tensors for name in names):
                rows = [tensors.pop(name) for name in names]
                tensors[first.replace(parts[0], joint)] = np.concatenate(rows, axis=int("_exps" in joint))
    return tensors


def write(path, request, tensors, quantize):
    writer = gguf.GGUFWriter(path, request["architecture"], split_max_tensors=12 if quantize else 0)
    for key, value in request["keys"].items():
        writer.add_key_value(f"{request['architecture']}.{key}", value, gguf.GGUFValueType.get_type(value))
    for name, values in {**tensors, **request.get("tensors", {})}.items():
        values = np.ascontiguousarray(values, dtype=np.float32)
        if quantize and values.ndim > 1 and values.shape[-1] % 32 == 0:
            kind = gguf.GGMLQuantizationType.Q8_0
            writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
        else:
            writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


for folder in sorted(Path(sys.argv[1]).iterdir()):
    request = json.loads((folder / "request.json").read_text())
    tensors = tensors_of(folder, request["architecture"], request["config"])
    write(folder / "F32.gguf", request, tensors, quantize=False)
    (folder / "Q8_0").mkdir()
    write(folder / "Q8_0/model.gguf", request, join(tensors), quantize=True)
