"""Reference logits from transformers: reference.py MODEL_FOLDER OUTPUT_FOLDER

Reads {"tokens": [...], "positions": n} from OUTPUT_FOLDER/request.json. For the last n positions it writes the float32
model's logits, and the bfloat16 model's relative error against them, as raw float32 files.

With "drafts": [[length, guesses], ...] in place of "positions", the logits are those of the multi-token prediction
head, after the first `length` tokens and its own `guesses`. Transformers has the head's parts, but not the head.
"""

import copy
import json
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

folder, output = map(Path, sys.argv[1:])
request = json.loads((output / "request.json").read_text())
device = "cuda" if torch.cuda.is_available() else "cpu"
torch.backends.cudnn.allow_tf32 = False


def predict(model, tokens):
    text = model.model
    config = copy.deepcopy(text.config)
    config.num_hidden_layers, config.layer_types = 1, ["full_attention"]
    head = type(text)(config)
    del head.embed_tokens
    head.fc = torch.nn.Linear(2 * config.hidden_size, config.hidden_size, bias=False)
    head.pre_fc_norm_embedding, head.pre_fc_norm_hidden = copy.deepcopy(head.norm), copy.deepcopy(head.norm)
    stored = load_file(folder / "model.safetensors")
    head.load_state_dict({name[4:]: value for name, value in stored.items() if name.startswith("mtp.")})
    for parameter in head.parameters():
        parameter.data = parameter.data.to(model.dtype)
    head.to(device)

    def run(ids, states):
        joined = torch.cat([head.pre_fc_norm_embedding(text.embed_tokens(ids)), head.pre_fc_norm_hidden(states)], -1)
        return head(inputs_embeds=head.fc(joined), use_cache=False).last_hidden_state[:, -1:]

    all_states = text(tokens, use_cache=False).last_hidden_state
    for length, guesses in request["drafts"]:
        ids, states = tokens[:, 1:length], all_states[:, : length - 1]
        for guess in guesses:
            states = torch.cat([states, run(ids, states)], 1)
            ids = torch.cat([ids, ids.new_tensor([[guess]])], 1)
        yield model.lm_head(run(ids, states))[0, 0]


@torch.no_grad()
def logits(dtype):
    model, report = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, output_loading_info=True)
    assert not report["missing_keys"], report
    tokens = torch.tensor([request["tokens"]], device=device)
    if "drafts" in request:
        return torch.stack(list(predict(model.to(device), tokens))).float()
    return model.to(device)(tokens, logits_to_keep=request["positions"], use_cache=False).logits[0].float()


exact = logits(torch.float32)
errors = (logits(torch.bfloat16) - exact).norm(dim=1) / exact.norm(dim=1)
exact.cpu().numpy().tofile(output / "logits.f32")
errors.cpu().numpy().tofile(output / "errors.f32")
