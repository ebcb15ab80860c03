"""Prints, as JSON, the most attention that any head gives each key: attention-weights.py TOKENS FOLDER..."""

import json
import sys

import torch
from transformers import AutoModelForCausalLM

torch.set_grad_enabled(False)
torch.set_num_threads(1)

results = []
for folder in sys.argv[2:]:
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    layers = model(input_ids=torch.tensor([json.loads(sys.argv[1])]), output_attentions=True).attentions
    results.append(torch.cat([layer for layer in layers if layer is not None]).amax((0, 1)).tolist())
print(json.dumps(results))
