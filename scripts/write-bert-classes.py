"""Writes lib/llm/subword/bert-classes.ts, by asking the `tokenizers` library about every code point."""

import itertools
import pathlib
import textwrap

from tokenizers.normalizers import BertNormalizer
from tokenizers.pre_tokenizers import BertPreTokenizer


def normalizer(step):
    steps = ["clean_text", "handle_chinese_chars", "strip_accents", "lowercase"]
    return BertNormalizer(**{name: name == step for name in steps}).normalize_str


clean, pad, strip = map(normalizer, ["clean_text", "handle_chinese_chars", "strip_accents"])
split = BertPreTokenizer().pre_tokenize_str
CLASSES = {
    "CONTROL": ("What cleaning removes.", lambda c: clean(c) == ""),
    "CHINESE": ("Ideographs, each of which becomes a word.", lambda c: pad(c) != c),
    "ACCENT": ("What stripping accents removes.", lambda c: strip(c) == ""),
    "PUNCTUATION": ("Each of these is a word too.", lambda c: len(split(f"a{c}a")) == 3),
}


def ranges(holds):
    members = [code for code in range(0x110000) if not 0xD800 <= code < 0xE000 and holds(chr(code))]
    for _, run in itertools.groupby(enumerate(members), lambda pair: pair[1] - pair[0]):
        first, *rest = [code for _, code in run]
        yield "-".join(f"{code:x}" for code in [first, *rest[-1:]])


source = """// Written by scripts/write-bert-classes.py. The `tokenizers` library has older Unicode tables than JavaScript's
// `\\p{...}`, so the two disagree on newer characters. These are its classes, as ranges of hexadecimal code points.
"""
for name, (comment, holds) in CLASSES.items():
    lines = textwrap.wrap(" ".join(ranges(holds)), 108, break_on_hyphens=False)
    source += f"\n/** {comment} */\nexport const {name} = `\n" + "\n".join(lines) + "`;\n"
(pathlib.Path(__file__).parent.parent / "lib/llm/subword/bert-classes.ts").write_text(source)
