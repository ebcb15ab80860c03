"""Makes random checkpoints with transformers itself: families.py FOLDER

Each subfolder has a request.json with a config and tokens. It gets the model as `save_pretrained` writes it, and in
logits.f32 the float32 model's logits after each token.
"""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

torch.set_grad_enabled(False)
torch.set_num_threads(1)

for folder in sorted(Path(sys.argv[1]).iterdir()):
    request = json.loads((folder / "request.json").read_text())
    (folder / "config.json").write_text(json.dumps(request["config"]))
    config = AutoConfig.from_pretrained(folder)
    maker = AutoModelForImageTextToText if "vision_config" in request["config"] else AutoModelForCausalLM
    torch.manual_seed(1)
    model = maker.from_config(config, dtype=torch.float32).eval()
    # The usual start leaves norms and biases without effect, and attention flat. The values are exact in bfloat16.
    for name, parameter in model.named_parameters():
        if name.endswith("A_log"):
            parameter.normal_(-2, 1.5)
        elif parameter.ndim == 1:
            parameter.add_(torch.randn_like(parameter), alpha=0.3)
        else:
            parameter.normal_(0, parameter.shape[-1] ** -0.5)
        parameter.copy_(parameter.bfloat16())
    model(input_ids=torch.tensor([request["tokens"]]), use_cache=False).logits[0].numpy().tofile(folder / "logits.f32")
    model.to(getattr(torch, request.get("dtype", "bfloat16")))
    model.save_pretrained(folder, save_original_format=not request.get("stacked"))
