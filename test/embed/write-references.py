"""Writes the tiny checkpoint and the reference files of this folder. Needs sentence-transformers and the Hub."""

import base64
import json
import pathlib
import random
import shutil
import tempfile

import tokenizers
import torch
import transformers
from huggingface_hub import hf_hub_download
from sentence_transformers import SentenceTransformer

HERE = pathlib.Path(__file__).parent
TINY = HERE / "references/tiny-xlm-roberta"
REPOS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "intfloat/e5-small-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
]
TEXTS = [
    "How do I run a CUDA kernel from Node?",
    "",
    "  Ça va? Straße, ΟΔΟΣ, naïve ﬁancé: 東京は晴れ。 한국어 हिन्दी 😀 <pad> [SEP]\n",
    "A text past every model's limit is cut off. " * 70,
]
# What tokenizers get wrong: control and combining characters, ligatures, case, ties, and spelt-out special tokens.
FRAGMENTS = [
    *"aeiostn  0011..--AEΣς\t\n\r\x00\x85\xa0\u200b\u200d\u200c\ufeff\u0301\u0308\u0323\u3099\uff9e\u0600\ufffd",
    *"ｶ中文한글\u1112\u1161İßﬁ½™😀🏽▁กำहिं्\u0958#\u2e4f\u1dfb\u0890\U0002b820",
    *["[SEP]", "[MASK]", "<mask>", "<s>", "</s>", "<unk>", "##", "ing", "\r\n", "x" * 50, "000", "the", "hat"],
]


def awkward_texts(count):
    draw = random.Random(1)
    return ["".join(draw.choices(FRAGMENTS, k=draw.randint(0, 12))) for _ in range(count)]


def ids_of(definition, texts):
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(definition))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return [" ".join(map(str, encoding.ids)) for encoding in tokenizer.encode_batch(texts)]


def vectors_of(model, **options):
    """Little-endian float32, in base64."""
    return base64.b64encode(model.encode(TEXTS, **options).astype("<f4").tobytes()).decode()


def write_tiny():
    """A random XLM-RoBERTa, saved by today's sentence-transformers, whose files differ from the older repos'."""
    pieces = [*"▁abcdefghiklmnoprstuvwxy0.?", "00", "▁a", "▁the", "in", "ing", "at", "od", "▁is", "ex"]
    specials = ["<s>", "<pad>", "</s>", "<unk>"]
    vocab = [(name, 0.0) for name in specials] + [(piece, -2 - i % 7 / 4) for i, piece in enumerate(pieces)]
    tokenizer = transformers.XLMRobertaTokenizer(vocab=vocab + [("<mask>", 0.0)], model_max_length=40)
    shape = dict(hidden_size=16, intermediate_size=24, num_attention_heads=2, num_hidden_layers=2)
    config = transformers.XLMRobertaConfig(
        vocab_size=len(tokenizer), max_position_embeddings=50, type_vocab_size=1, layer_norm_eps=1e-5, **shape
    )
    torch.manual_seed(1)
    model = transformers.XLMRobertaModel(config)
    for name, parameter in model.named_parameters():
        parameter.data.normal_(float(name.endswith("LayerNorm.weight")), 0.3)
    shutil.rmtree(TINY, ignore_errors=True)
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        SentenceTransformer(folder, device="cpu").save(str(TINY), create_model_card=False)


def edited(name, **changes):
    return {name: {**json.loads((TINY / name).read_text()), **changes}}


def tiny_variants():
    """Each replaces some files of the tiny checkpoint. None removes one."""
    modules = json.loads((TINY / "modules.json").read_text())
    normalize = {"idx": 2, "name": "2", "path": "2_Normalize", "type": "sentence_transformers.models.Normalize"}
    flags = {f"pooling_mode_{mode}": True for mode in ["max_tokens", "cls_token", "mean_sqrt_len_tokens"]}
    pooling = "1_Pooling/config.json"
    variants = {
        "as it was saved": {},
        "with no modules": {"modules.json": None, "config_sentence_transformers.json": None},
        "normalized": {"modules.json": [*modules, normalize]},
        "with the older pooling flags": {pooling: {"word_embedding_dimension": 16, **flags}},
        "with a list of pooling modes": edited(pooling, pooling_mode=["lasttoken", "mean"]),
        "shorter and in lower case": {"sentence_bert_config.json": {"max_seq_length": 9, "do_lower_case": True}},
        "with another activation": edited("config.json", hidden_act="relu"),
        "with a default prompt": edited(
            "config_sentence_transformers.json", prompts={"query": "ask: "}, default_prompt_name="query"
        ),
    }
    for name, files in variants.items():
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(TINY, folder, dirs_exist_ok=True)
            for path, content in files.items():
                file = pathlib.Path(folder, path)
                file.unlink() if content is None else file.write_text(json.dumps(content))
            yield {"name": name, "files": files, "vectors": vectors_of(SentenceTransformer(folder, device="cpu"))}


def tokenizer_variants(texts):
    """Each replaces parts of the tiny tokenizer.json, to reach the steps that the real repos do not use."""
    base = json.loads((TINY / "tokenizer.json").read_text())
    size = len(base["model"]["vocab"])
    flags = dict(single_word=False, lstrip=False, rstrip=False, normalized=False, special=False)
    added = [("tin", {"single_word": True}), ("E", {"normalized": True, "rstrip": True}), ("--", {"lstrip": True})]
    added = [{**flags, **own, "id": size + i, "content": content} for i, (content, own) in enumerate(added)]
    steps = [
        {"type": "NFKC"},
        {"type": "Lowercase"},
        {"type": "Strip", "strip_left": False, "strip_right": True},
        {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": "▁"},
        {"type": "Replace", "pattern": {"String": "."}, "content": "$&"},
    ]
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    bert = dict(type="BertNormalizer", clean_text=False, handle_chinese_chars=False, strip_accents=True, lowercase=False)
    for changes in [
        {
            "normalizer": {"type": "Sequence", "normalizers": steps},
            "pre_tokenizer": metaspace,
            "added_tokens": base["added_tokens"] + added,
        },
        {"pre_tokenizer": {**metaspace, "prepend_scheme": "never", "split": False}, "post_processor": None},
        {
            "normalizer": bert,
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "post_processor": {"type": "BertProcessing", "cls": ["<s>", 0], "sep": ["</s>", 2]},
        },
    ]:
        yield {"changes": changes, "ids": ids_of({**base, **changes}, texts)}


def real_model(repo, texts):
    model = SentenceTransformer(repo, device="cpu")
    definition = json.loads(pathlib.Path(hf_hub_download(repo, "tokenizer.json")).read_text())
    ids = ids_of(definition, texts)
    return {"repo": repo, "maxLength": model.max_seq_length, "vectors": vectors_of(model), "ids": ids}


write_tiny()
awkward = awkward_texts(300)
references = {
    "texts": TEXTS,
    "awkwardTexts": awkward,
    "real": [real_model(repo, awkward) for repo in REPOS],
    "tiny": list(tiny_variants()),
    "tokenizers": list(tokenizer_variants(awkward)),
}
(HERE / "references/expected.json").write_text(json.dumps(references) + "\n")
