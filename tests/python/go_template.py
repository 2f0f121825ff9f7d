"""Renders the few actions of Go's template language that Burnish writes into a Modelfile, by way of Jinja."""

import json
import re

import jinja2

ACTION = re.compile(r'{{ ((?:"(?:[^"\\]|\\.)*"|[^}])*) }}')
WORDS = {"$.System": "system", ".System": "system", ".Content": "message.content", ".Role": "message.role"}


def render(template, messages):
    texts, opened, lines = [], [], []
    for index, piece in enumerate(ACTION.split(template)):
        if index % 2 == 0 or piece.startswith('"'):
            texts.append(json.loads(piece) if index % 2 else piece)
            lines.append(f"{{{{ texts[{len(texts) - 1}] }}}}")
        elif piece in WORDS:
            assert piece != ".System" or "for" not in opened, "in a range, the dot is the message"
            lines.append(f"{{{{ {WORDS[piece]} }}}}")
        elif piece == "range .Messages":
            opened.append("for")
            lines.append("{% for message in messages %}")
        elif piece in ("else", "end"):
            lines.append("{% else %}" if piece == "else" else f"{{% end{opened.pop()} %}}")
        else:
            is_further, name, value = re.fullmatch(r'(else )?if (?:eq )?(\S+)( ".*")?', piece).groups()
            opened += [] if is_further else ["if"]
            lines.append(f"{{% {'elif' if is_further else 'if'} {WORDS[name]}{f' =={value}' if value else ''} %}}")
    system = "".join(message["content"] for message in messages if message["role"] == "system")
    return jinja2.Template("".join(lines)).render(texts=texts, messages=messages, system=system)
