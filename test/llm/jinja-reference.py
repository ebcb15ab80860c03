"""Renders templates with Python's Jinja, set up as transformers sets it up for chats.

Reads {"templates": [...], "inputs": [...]} from stdin. Prints, for each template, its text for each input, or null
where Jinja fails.
"""

import json
import sys
from datetime import datetime

from jinja2 import nodes
from jinja2.ext import Extension
from jinja2.sandbox import ImmutableSandboxedEnvironment


class Generation(Extension):
    tags = {"generation"}

    def parse(self, parser):
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(["name:endgeneration"], drop_needle=True))


def refuse(message):
    raise ValueError(message)


def to_json(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def attempt(action):
    try:
        return action()
    except Exception:
        return None


request = json.load(sys.stdin)
now = datetime.fromtimestamp(request["now"] / 1000)
jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=[Generation, "jinja2.ext.loopcontrols"])
jinja.filters["tojson"] = to_json
jinja.globals.update(raise_exception=refuse, strftime_now=now.strftime)
templates = [attempt(lambda: jinja.from_string(source)) for source in request["templates"]]
json.dump([[attempt(lambda: template.render(values)) for values in request["inputs"]] for template in templates], sys.stdout)
