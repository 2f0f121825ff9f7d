"""Writes a Jinja template from the fixed texts that stand around a chat's messages."""

import json
from dataclasses import dataclass

Around = tuple[str, str]  # What stands before a message's text, and what after.

_START = """\
{%- macro text_of(message) %}
  {%- if message['content'] is string %}{{ message['content'] }}
  {%- else %}{% for part in message['content'] %}{{ part['text'] }}{% endfor %}{% endif %}
{%- endmacro %}
{%- if tools %}{{ raise_exception('this format has no place for tools') }}{% endif %}
{%- set has_system = messages[0]['role'] == 'system' %}
"""


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def with_default_system(template: str, text: str) -> str:
    """The template then writes this system message for a chat that has none."""
    message = f"{{'role': 'system', 'content': {literal(text)}}}"
    addition = f"{{% set messages = [{message}] + messages %}}"
    return f"{{% if messages[0]['role'] != 'system' %}}{addition}{{% endif %}}\n{template}"


def with_prompt(template: str, prompt: str) -> str:
    """The template then ends with this Jinja expression in place of its own generation prompt."""
    start = "{% set adds_prompt = add_generation_prompt %}{% set add_generation_prompt = false %}\n"
    return f"{start}{template}{{% if adds_prompt %}}{{{{ {prompt} }}}}{{% endif %}}"


@dataclass(frozen=True)
class Markup:
    """A format with a system message, questions and answers, and no tools."""

    user: Around
    assistant: Around
    system: Around
    start: str = ""
    prompt: str | None = None  # If it is not what stands before an answer.
    default_system: str | None = None
    first_user: Around | None = None  # Around the question that follows a system message, if that differs.

    def template(self) -> str:
        def around(texts: Around) -> str:
            return f"{{{{- {literal(texts[0])} }}}}{{{{ text_of(message) }}}}{{{{ {literal(texts[1])} }}}}"

        branches = {
            "message['role'] == 'system' and loop.first": self.system,
            "message['role'] == 'user' and has_system and loop.index == 2": self.first_user,
            "message['role'] == 'user'": self.user,
            "message['role'] == 'assistant' and not message['tool_calls']": self.assistant,
        }
        turns = "\n  {%- el".join(f"if {test} %}}\n    {around(texts)}" for test, texts in branches.items() if texts)
        prompt = self.assistant[0] if self.prompt is None else self.prompt
        text = (
            f"{_START}{{{{- {literal(self.start)} }}}}\n{{%- for message in messages %}}\n  {{%- {turns}\n"
            "  {%- else %}\n"
            "    {{- raise_exception('this format has only a first system message, questions and plain answers') }}\n"
            "  {%- endif %}\n{%- endfor %}\n"
            f"{{%- if add_generation_prompt %}}{{{{ {literal(prompt)} }}}}{{% endif %}}"
        )
        return text if self.default_system is None else with_default_system(text, self.default_system)
