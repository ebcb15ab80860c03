"""Prints, as JSON, the logits that the dflash package drafts: dflash-reference.py REQUEST.json

The request lists pairs of a target and a drafter, each with blocks. A block has the tokens so far, and a count of guesses.
"""

import json
import sys
from pathlib import Path

import torch
from dflash import DFlashDraftModel, extract_context_feature
from transformers import AutoModelForCausalLM

torch.set_grad_enabled(False)
torch.set_num_threads(1)


def draft(target, drafter, tokens, count):
    states = target(input_ids=torch.tensor([tokens[:-1]]), output_hidden_states=True, use_cache=False).hidden_states
    block = torch.tensor([tokens[-1:] + [drafter.mask_token_id] * count])
    scale = drafter.config.dflash_config.get("input_embedding_scale", 1)
    hidden = drafter(
        position_ids=torch.arange(len(tokens) + count)[None],
        noise_embedding=target.get_input_embeddings().weight[block] * scale,
        target_hidden=extract_context_feature(states, drafter.target_layer_ids),
    )
    return drafter.compute_logits(hidden[0, 1:], target.lm_head).flatten().tolist()


results = []
for pair in json.loads(Path(sys.argv[1]).read_text()):
    target = AutoModelForCausalLM.from_pretrained(pair["target"], dtype=torch.float32)
    drafter, faults = DFlashDraftModel.from_pretrained(pair["drafter"], dtype=torch.float32, output_loading_info=True)
    assert not any(faults.values()), faults
    results.append([draft(target, drafter, **block) for block in pair["blocks"]])
print(json.dumps(results))
