// The templates that the setting `chat_template` selects by name. Each writes the format that Axolotl means by that
// name.

#include <map>
#include <string>

#include "text/chat_template.h"

namespace burnish {
namespace {

/// Content is a string, a list of parts, or missing. Every template starts with this macro.
constexpr std::string_view kTextOf = R"(
{%- macro text_of(message) %}
  {%- if message.content is string %}
    {{- message.content }}
  {%- else %}
    {%- for part in message.content or [] %}{{ part.text }}{% endfor %}
  {%- endif %}
{%- endmacro %}
)";

constexpr std::string_view kChatMl = R"(
{%- for message in messages %}
  {{- '<|im_start|>' ~ message.role ~ '\n' ~ text_of(message) ~ '<|im_end|>\n' }}
{%- endfor %}
{{- '<|im_start|>assistant\n' if add_generation_prompt }})";

constexpr std::string_view kLlama3 = R"(
{%- macro header(role) %}{{ '<|start_header_id|>' ~ role ~ '<|end_header_id|>\n\n' }}{% endmacro %}
{{- bos_token }}
{%- for message in messages %}
  {{- header(message.role) ~ text_of(message) | trim ~ '<|eot_id|>' }}
{%- endfor %}
{{- header('assistant') if add_generation_prompt }})";

/// For formats with three roles and no tools.
constexpr std::string_view kThreeRoles = R"(
{%- for message in messages if message.role not in ('system', 'user', 'assistant') %}
  {{- raise_exception('this format has no place for a message with the role ' ~ message.role) }}
{%- endfor %}
)";

constexpr std::string_view kAlpaca = R"(
{%- set titles = {'system': '', 'user': '### Instruction:\n', 'assistant': '### Response:\n'} %}
{{- bos_token }}
{%- for message in messages %}
  {{- raise_exception('the system message must come first') if message.role == 'system' and not loop.first }}
  {{- ('\n\n' if not loop.first) ~ titles[message.role] ~ text_of(message) }}
  {{- eos_token if message.role == 'assistant' }}
{%- endfor %}
{{- '\n\n' ~ titles.assistant if add_generation_prompt }})";

constexpr std::string_view kPhi35 = R"(
{%- for message in messages if message.role != 'system' or text_of(message) %}
  {{- '<|' ~ message.role ~ '|>\n' ~ text_of(message) ~ '<|end|>\n' }}
{%- endfor %}
{{- '<|assistant|>\n' if add_generation_prompt }})";

/// The answer's header follows every question, whether or not an answer does.
constexpr std::string_view kPhi3 = R"(
{{- bos_token }}
{%- for message in messages %}
  {%- if message.role != 'assistant' %}
    {{- '<|' ~ message.role ~ '|>\n' }}
  {%- endif %}
  {{- text_of(message) ~ '<|end|>\n' ~ ('<|assistant|>\n' if message.role == 'user') }}
{%- endfor %})";

/// For formats without a system turn: sets `system` to that message, if there is one, and `dialogue` to the rest.
constexpr std::string_view kDialogue = R"(
{%- set system = messages[0] if messages[0].role == 'system' else none %}
{%- set dialogue = messages[1:] if system else messages %}
{%- for message in dialogue if message.role not in ('tool', 'tool_results') and not message.tool_calls %}
  {%- if (message.role == 'user') != (loop.index is odd) %}
    {{- raise_exception('the user and the assistant must take turns, and the user must start') }}
  {%- endif %}
{%- endfor %}
)";

constexpr std::string_view kWithoutCalls = R"(
{%- for message in messages if message.tool_calls %}
  {{- raise_exception('this format cannot write tool_calls; choose a chat_template that can, such as qwen_25') }}
{%- endfor %}
)";

constexpr std::string_view kTwoRoles = R"(
{%- for message in dialogue if message.role not in ('user', 'assistant') %}
  {{- raise_exception('this format has no place for a message with the role ' ~ message.role) }}
{%- endfor %}
)";

constexpr std::string_view kWithoutSystem = R"(
{{- raise_exception('this format has no system message; remove it or use gemma3') if system }}
)";

constexpr std::string_view kGemma = R"(
{{- bos_token }}
{%- for message in dialogue %}
  {{- '<start_of_turn>' ~ ('model' if message.role == 'assistant' else message.role) ~ '\n' }}
  {{- text_of(system) ~ '\n\n' if system and loop.first }}
  {%- for part in ([{'text': message.content}] if message.content is string else message.content) %}
    {{- '<start_of_image>' if part.type == 'image' else part.text | trim }}
  {%- endfor %}
  {{- '<end_of_turn>\n' }}
{%- endfor %}
{{- '<start_of_turn>model\n' if add_generation_prompt }})";

/// Values and schemas in Gemma 4's own notation: keys sorted, no spaces, and a token in place of each quotation mark.
constexpr std::string_view kGemma4Values = R"(
{%- macro value_of(value, quotes_keys=true) %}
  {%- if value is string %}
    {{- '<|"|>' ~ value ~ '<|"|>' }}
  {%- elif value is mapping %}
    {{- '{' }}
    {%- for key, member in value | dictsort %}
      {{- (value_of(key) if quotes_keys else key) ~ ':' ~ value_of(member, quotes_keys) ~ (',' if not loop.last) }}
    {%- endfor %}
    {{- '}' }}
  {%- elif value is sequence %}
    {{- '[' }}
    {%- for item in value %}{{ value_of(item, quotes_keys) ~ (',' if not loop.last) }}{% endfor %}
    {{- ']' }}
  {%- else %}
    {{- value | lower if value is boolean else value }}
  {%- endif %}
{%- endmacro %}
{%- macro items_of(schema) %}
  {%- for key, value in schema | dictsort if value is not none %}
    {%- if key == 'type' %}
      {%- set value = value | upper if value is string else value | map('upper') | list %}
    {%- endif %}
    {{- key ~ ':' ~ (properties_of(value) if key == 'properties' else value_of(value)) ~ (',' if not loop.last) }}
  {%- endfor %}
{%- endmacro %}
{%- macro properties_of(properties, skipped=()) %}
  {{- '{' }}
  {%- for name, schema in properties | dictsort if name not in skipped %}
    {%- set type = schema.type | upper %}
    {{- name ~ ':{' ~ ('description:' ~ value_of(schema.description) ~ ',' if schema.description) }}
    {{- 'enum:' ~ value_of(schema.enum) ~ ',' if type == 'STRING' and schema.enum }}
    {%- if type == 'ARRAY' and schema['items'] is mapping and schema['items'] %}
      {{- 'items:{' ~ items_of(schema['items']) ~ '},' }}
    {%- endif %}
    {{- 'nullable:true,' if schema.nullable }}
    {%- if type == 'OBJECT' %}
      {%- set own = ('description', 'nullable', 'properties', 'required', 'type') %}
      {{- 'properties:' }}
      {{- properties_of(schema.properties) if schema.properties is mapping else properties_of(schema, own) }}
      {{- ',' ~ ('required:' ~ value_of(schema.required) ~ ',' if schema.required) }}
    {%- endif %}
    {{- 'type:' ~ value_of(type) ~ '}' ~ (',' if not loop.last) }}
  {%- endfor %}
  {{- '}' }}
{%- endmacro %}
{%- macro declaration_of(tool) %}
  {{- 'declaration:' ~ tool.name ~ '{description:' ~ value_of(tool.description or '') }}
  {%- for part in ('parameters', 'response') if tool[part] %}
    {%- set schema = tool[part] %}
    {{- ',' ~ part ~ ':{' }}
    {%- if part == 'parameters' %}
      {{- 'properties:' ~ properties_of(schema.properties) ~ ',' if schema.properties }}
      {{- 'required:' ~ value_of(schema.required) ~ ',' if schema.required }}
    {%- elif schema.description %}
      {{- 'description:' ~ value_of(schema.description) ~ ',' }}
    {%- endif %}
    {{- 'type:' ~ value_of(schema.type | default('object') | upper) ~ '}' }}
  {%- endfor %}
  {{- '}' }}
{%- endmacro %}
)";

/// Calls, their results and what follows them are all one turn of the model. Reasoning is kept only before the calls
/// that answer the last question.
constexpr std::string_view kGemma4 = R"(
{%- macro texts_of(message, gap='') %}
  {%- for part in ([{'text': message.content}] if message.content is string else message.content or []) %}
    {%- set kept = namespace(text=part.text or '') %}
    {%- if message.role == 'assistant' %}
      {%- set pieces = kept.text.split('<channel|>') %}
      {%- set kept.text = '' %}
      {%- for piece in pieces %}{% set kept.text = kept.text ~ piece.split('<|channel>')[0] %}{% endfor %}
    {%- endif %}
    {{- '<|image|>' if part.type == 'image' else kept.text | trim ~ (gap if message.content is not string) }}
  {%- endfor %}
{%- endmacro %}
{%- set system = messages[0] if messages[0].role in ('system', 'developer') else none %}
{%- set dialogue = messages[1:] if system else messages %}
{%- set last = namespace(question=-1, calls=[], results=0, is_open=false) %}
{%- for message in dialogue %}
  {%- set last.question = loop.index0 if message.role == 'user' else last.question %}
{%- endfor %}
{{- bos_token }}
{%- if system or tools or enable_thinking %}
  {{- '<|turn>system\n' ~ ('<|think|>\n' if enable_thinking) ~ (texts_of(system, ' ') if system) }}
  {%- for tool in tools or [] %}{{ '<|tool>' ~ declaration_of(tool.function or tool) ~ '<tool|>' }}{% endfor %}
  {{- '<turn|>\n' }}
{%- endif %}
{%- for message in dialogue %}
  {%- set next = none if loop.last else loop.nextitem.role %}
  {%- if message.role == 'tool' %}
    {{- raise_exception("a tool's result must follow the answer that calls it") if not last.calls }}
    {%- set by_id = last.calls | selectattr('id', '==', message.tool_call_id) | list if message.tool_call_id else [] %}
    {%- set call = by_id[0] if by_id else last.calls[last.results] | default(last.calls[-1]) %}
    {%- set name = message.name if message.name and not by_id else call.function.name %}
    {%- set result = message.content if message.content is mapping else {'value': text_of(message)} %}
    {{- '<|tool_response>response:' ~ name ~ value_of(result, false) ~ '<tool_response|>' }}
    {%- set last.results = last.results + 1 %}
  {%- else %}
    {%- set is_answer = message.role == 'assistant' %}
    {{- '<|turn>' ~ ('model' if is_answer else message.role) ~ '\n' if not (is_answer and last.is_open) }}
    {%- set last.calls = message.tool_calls or [] %}
    {%- set last.results = 0 %}
    {%- set last.is_open = last.calls | length > 0 %}
    {%- set thought = message.reasoning or message.reasoning_content %}
    {{- '<|channel>thought\n' ~ thought ~ '\n<channel|>' if thought and last.calls and loop.index0 > last.question }}
    {{- texts_of(message) }}
    {%- for call in last.calls %}
      {%- set arguments = call.function.arguments or {} %}
      {{- '<|tool_call>call:' ~ call.function.name }}
      {{- ('{' ~ arguments ~ '}' if arguments is string else value_of(arguments, false)) ~ '<tool_call|>' }}
    {%- endfor %}
    {{- '<turn|>\n' if not last.calls else ('<|tool_response>' if next != 'tool') }}
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt and not last.is_open %}
  {{- '<|turn>model\n' ~ ('<|channel>thought\n<channel|>' if not enable_thinking) }}
{%- endif %})";

/// Needs `default_system` and the macro `answer(message, index)`. The wording about tools is what the models learnt.
constexpr std::string_view kQwen = R"(
{%- set has_system = messages[0].role == 'system' %}
{%- set system = text_of(messages[0]) if has_system else default_system %}
{%- if tools or system is string %}
  {{- '<|im_start|>system\n' ~ (system or '') }}
  {%- if tools %}
    {{- '\n\n' if system is string }}
    {{- '# Tools\n\nYou may call one or more functions to assist with the user query.\n\n' }}
    {{- 'You are provided with function signatures within <tools></tools> XML tags:\n' }}
    {{- '<tools>\n' ~ tools | map('tojson') | join('\n') ~ '\n</tools>\n\n' }}
    {{- 'For each function call, return a json object with function name and arguments within ' }}
    {{- '<tool_call></tool_call> XML tags:\n' }}
    {{- '<tool_call>\n{"name": <function-name>, "arguments": <args-json-object>}\n</tool_call>' }}
  {%- endif %}
  {{- '<|im_end|>\n' }}
{%- endif %}
{%- for message in messages %}
  {%- if message.role == 'tool' %}
    {{- '<|im_start|>user' if loop.first or loop.previtem.role != 'tool' }}
    {{- '\n<tool_response>\n' ~ text_of(message) ~ '\n</tool_response>' }}
    {{- '<|im_end|>\n' if loop.last or loop.nextitem.role != 'tool' }}
  {%- elif message.role == 'assistant' %}
    {{- '<|im_start|>assistant\n' ~ answer(message, loop.index0) ~ '<|im_end|>\n' }}
  {%- elif message.role not in ('user', 'system') %}
    {{- raise_exception('this format has no role ' ~ message.role) }}
  {%- elif not (loop.first and has_system) %}
    {{- '<|im_start|>' ~ message.role ~ '\n' ~ text_of(message) ~ '<|im_end|>\n' }}
  {%- endif %}
{%- endfor %}
{{- '<|im_start|>assistant\n' ~ answer_start if add_generation_prompt }})";

constexpr std::string_view kQwenImages = R"(
{%- macro text_of(message) %}
  {%- for part in ([{'text': message.content}] if message.content is string else message.content or []) %}
    {{- '<|vision_start|><|image_pad|><|vision_end|>' if part.type == 'image' else part.text }}
  {%- endfor %}
{%- endmacro %}
)";

constexpr std::string_view kQwenVlSystem = R"(
{{- '<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n' if messages[0].role != 'system' }}
)";

constexpr std::string_view kQwenCalls = R"(
{%- macro with_calls(text, message, quotes_strings) %}
  {{- text }}
  {%- for entry in message.tool_calls or [] %}
    {%- set call = entry.function or entry %}
    {%- set arguments = call.arguments if call.arguments is string and not quotes_strings else call.arguments | tojson %}
    {{- '\n' if text or not loop.first }}
    {{- '<tool_call>\n{"name": "' ~ call.name ~ '", "arguments": ' ~ arguments ~ '}\n</tool_call>' }}
  {%- endfor %}
{%- endmacro %}
)";

constexpr std::string_view kQwen25Answers = R"(
{%- set default_system = 'You are Qwen, created by Alibaba Cloud. You are a helpful assistant.' %}
{%- macro answer(message, index) %}{{ with_calls(text_of(message), message, true) }}{% endmacro %}
)";

/// Reasoning is kept only in the answers to the last question.
constexpr std::string_view kQwen3Answers = R"(
{%- set default_system = none %}
{%- set answer_start = '<think>\n\n</think>\n\n' if enable_thinking is false else '<think>\n\n' %}
{%- set last = namespace(question=messages | length) %}
{%- for message in messages %}
  {%- set text = text_of(message) if message.role == 'user' else none %}
  {%- if text is string and not (text.startswith('<tool_response>') and text.endswith('</tool_response>')) %}
    {%- set last.question = loop.index0 %}
  {%- endif %}
{%- endfor %}
{%- macro answer(message, index) %}
  {%- set text = text_of(message) %}
  {%- set reasoning = message.reasoning_content if message.reasoning_content is string else '' %}
  {%- if message.reasoning_content is not string and '</think>' in text %}
    {%- set pieces = text.split('</think>') %}
    {%- set reasoning = pieces[0].split('<think>')[-1].strip('\n') %}
    {%- set text = pieces[-1].lstrip('\n') %}
  {%- endif %}
  {%- if index > last.question and (reasoning or index + 1 == messages | length) %}
    {{- '<think>\n' ~ reasoning.strip('\n') ~ '\n</think>\n\n' }}
    {%- set text = text.lstrip('\n') %}
  {%- endif %}
  {{- with_calls(text, message, false) }}
{%- endmacro %}
)";

constexpr std::string_view kMistralV1 = R"(
{{- bos_token }}
{%- for message in dialogue %}
  {%- if message.role == 'user' %}
    {{- ' [INST] ' ~ (text_of(system) ~ '\n\n' if system and loop.first) ~ text_of(message) ~ ' [/INST]' }}
  {%- else %}
    {{- ' ' ~ text_of(message) ~ eos_token }}
  {%- endif %}
{%- endfor %})";

/// Needs `gap`, which follows each opening token. The system prompt goes into the last message if that is the user's.
constexpr std::string_view kMistralV3 = R"(
{%- macro checked_id(id) %}
  {{- id if id | length == 9 else raise_exception('the id of a tool call must have 9 characters') }}
{%- endmacro %}
{%- set last_question = dialogue | selectattr('role', '==', 'user') | list | last %}
{{- bos_token }}
{%- for message in dialogue %}
  {%- if message.role == 'user' %}
    {%- if tools and message is sameas last_question %}
      {{- '[AVAILABLE_TOOLS]' ~ gap ~ '[' }}
      {%- for tool in tools %}
        {{- '{"type": "function", "function": {' }}
        {%- for key, value in tool.function | items if key != 'return' %}
          {{- '"' ~ key ~ '": ' ~ ('"' ~ value ~ '"' if value is string else value | tojson) ~ (', ' if not loop.last) }}
        {%- endfor %}
        {{- '}}' ~ (', ' if not loop.last) }}
      {%- endfor %}
      {{- '][/AVAILABLE_TOOLS]' }}
    {%- endif %}
    {{- '[INST]' ~ gap ~ (text_of(system) ~ '\n\n' if system and loop.last) ~ text_of(message) ~ '[/INST]' }}
  {%- elif message.tool_calls %}
    {{- '[TOOL_CALLS]' ~ gap ~ '[' }}
    {%- for call in message.tool_calls %}
      {{- dict(call.function, id=checked_id(call.id)) | tojson ~ (', ' if not loop.last) }}
    {%- endfor %}
    {{- ']' ~ eos_token }}
  {%- elif message.role == 'assistant' %}
    {{- gap ~ (text_of(message) | trim if gap else text_of(message)) ~ eos_token }}
  {%- elif message.role in ('tool', 'tool_results') %}
    {{- '[TOOL_RESULTS]' ~ gap ~ '{"content": ' ~ message.content.content | default(message.content) }}
    {{- ', "call_id": "' ~ checked_id(message.tool_call_id) ~ '"}[/TOOL_RESULTS]' }}
  {%- else %}
    {{- raise_exception('this format has no role ' ~ message.role ~ ' after the first message') }}
  {%- endif %}
{%- endfor %})";

std::string source_of(std::initializer_list<std::string_view> parts) {
  std::string source(kTextOf.substr(1));
  for (const std::string_view part : parts) source += part;
  return source;
}

const std::map<std::string_view, std::string>& sources() {
  static const std::map<std::string_view, std::string> by_name{
      {"alpaca", source_of({kWithoutCalls, kThreeRoles, kAlpaca})},
      {"chatml", source_of({kWithoutCalls, kChatMl})},
      {"gemma", source_of({kDialogue, kWithoutSystem, kWithoutCalls, kTwoRoles, kGemma})},
      {"gemma3", source_of({kDialogue, kWithoutCalls, kTwoRoles, kGemma})},
      {"gemma4", source_of({kGemma4Values, kGemma4})},
      {"gemma4_unified", source_of({kGemma4Values, kGemma4})},
      {"llama3", source_of({kWithoutCalls, kLlama3})},
      {"mistral_v1", source_of({kDialogue, kWithoutCalls, kTwoRoles, kMistralV1})},
      {"mistral_v2v3", source_of({"{%- set gap = ' ' %}", kDialogue, kMistralV3})},
      {"mistral_v3_tekken", source_of({"{%- set gap = '' %}", kDialogue, kMistralV3})},
      {"phi_3", source_of({kWithoutCalls, kThreeRoles, kPhi3})},
      {"phi_35", source_of({kWithoutCalls, kThreeRoles, kPhi35})},
      {"qwen2_vl", source_of({kQwenImages, kWithoutCalls, kQwenVlSystem, kChatMl})},
      {"qwen3", source_of({kQwenCalls, kQwen3Answers, kQwen})},
      {"qwen3_5", source_of({kQwenImages, kQwenCalls, kQwen3Answers, kQwen})},
      {"qwen_25", source_of({kQwenCalls, kQwen25Answers, kQwen})},
  };
  return by_name;
}

}  // namespace

std::optional<std::string_view> named_chat_template(std::string_view name) {
  const auto found = sources().find(name);
  if (found == sources().end()) return std::nullopt;
  return found->second;
}

std::vector<std::string_view> chat_template_names() {
  std::vector<std::string_view> names;
  for (const auto& entry : sources()) names.push_back(entry.first);
  return names;
}

}  // namespace burnish
