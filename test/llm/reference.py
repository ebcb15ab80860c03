"""Reference logits from transformers: reference.py MODEL_FOLDER OUTPUT_FOLDER

Reads {"tokens": [...], "positions": n} from OUTPUT_FOLDER/request.json. For the last n positions it writes the float32
model's logits, and the bfloat16 model's relative error against them, as raw float32 files.
"""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

folder, output = map(Path, sys.argv[1:])
request = json.loads((output / "request.json").read_text())
device = "cuda" if torch.cuda.is_available() else "cpu"
torch.backends.cudnn.allow_tf32 = False


@torch.no_grad()
def logits(dtype):
    model, report = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, output_loading_info=True)
    assert not report["missing_keys"], report
    tokens = torch.tensor([request["tokens"]], device=device)
    return model.to(device)(tokens, logits_to_keep=request["positions"], use_cache=False).logits[0].float()


exact = logits(torch.float32)
errors = (logits(torch.bfloat16) - exact).norm(dim=1) / exact.norm(dim=1)
exact.cpu().numpy().tofile(output / "logits.f32")
errors.cpu().numpy().tofile(output / "errors.f32")
