#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <vector>

#include "fuzz/targets.h"
#include "io/json_field.h"
#include "text/chat_template.h"
#include "text/jinja/template.h"
#include "text/tokenizer/utf8.h"

namespace burnish {
namespace {

/// With the full budget, each endless template would take seconds. Work that is not counted still shows as a timeout.
constexpr jinja::Budget kSmallBudget{.steps = 20'000, .memory_bytes = 1 << 20};

const Json& usual_variables() {
  static const Json variables = parse_json(R"({"eos_token": "</s>", "messages": [
      {"role": "system", "content": "Be brief.\n"}, {"role": "user", "name": "Zoë", "content": " añ, b😀 "},
      {"role": "assistant", "content": "x\"y</s>", "tool_calls": [{"name": "f", "arguments": {"k": [1, 2.5, null]}}]}]})",
                                           "chat");
  return variables;
}

/// What the template writes when no byte is marked as a message's.
std::string render_unmarked(std::string_view source, const Json& variables) {
  jinja::Workspace work(0, kSmallBudget);
  const jinja::Template parsed(source, "input");
  const jinja::Value values = from_json(work, variables);
  return std::string(parsed.render(work, *values.dict()).view());
}

void check_range(std::string_view text, ByteRange range) {
  require(
      range.begin <= range.end && is_between_characters(text, range.begin) && is_between_characters(text, range.end),
      "a range holds whole characters of the text");
}

void check_spans(const RenderedChat& chat) {
  size_t done = 0;
  for (const auto& [bytes, message] : chat.spans) {
    check_range(chat.text, bytes);
    require(done <= bytes.begin && !bytes.empty(), "spans are in order, apart and not empty");
    require(message < chat.turns.size(), "a span names a message");
    done = bytes.end;
  }
}

void check_turns(const RenderedChat& chat, std::span<const std::string> closing_tokens) {
  std::vector<bool> is_taken(chat.text.size());
  for (const auto& [body, terminator] : chat.turns) {
    for (const ByteRange range : {body, terminator}) {
      check_range(chat.text, range);
      for (size_t at = range.begin; at < range.end; ++at) {
        require(!is_taken[at], "turns do not overlap");
        is_taken[at] = true;
      }
    }
    if (terminator.empty()) continue;
    require(body.end <= terminator.begin, "a terminator follows its body");
    require(
        std::ranges::count(closing_tokens, chat.text.substr(terminator.begin, terminator.end - terminator.begin)) > 0,
        "a terminator is a special token");
    for (const MessageSpan& span : chat.spans) {
      require(terminator.begin < span.bytes.begin || span.bytes.end <= terminator.begin,
              "a message cannot write a terminator");
    }
  }
}

}  // namespace

bool fuzz_jinja(std::string_view input) {
  const auto [source, given] = parts_of(input);
  Json variables = usual_variables();
  std::vector<std::string> special_tokens{"<|end|>", "<|call|>"};
  std::string unmarked;
  const bool is_rendered = is_accepted("input:", [&] {
    if (!given.empty()) variables = parse_json(given, "input");
    const JsonField field(variables, "input");
    for (const JsonField& message : field["messages"].items()) message.members();
    special_tokens.push_back(field["eos_token"].string_or(""));
    for (const char* name : {"tools", "documents"}) {
      if (field[name].is_missing()) variables.set(name, {});
    }
    variables.set("add_generation_prompt", true);
    unmarked = render_unmarked(source, variables);
  });
  if (!is_rendered) return false;

  const Json& messages = *variables.find("messages");
  const RenderedChat chat = ChatTemplate(source, "input")
                                .render({.messages = messages,
                                         .variables = &variables,
                                         .add_generation_prompt = true,
                                         .special_tokens = special_tokens});
  require(chat.text == unmarked, "provenance does not change the text");
  require(tokenizer::is_valid_utf8(chat.text), "the text is UTF-8");
  require(chat.turns.size() == messages.get_if<Json::Array>()->size(), "each message has a turn");
  check_spans(chat);
  check_turns(chat, special_tokens);
  return true;
}

}  // namespace burnish
