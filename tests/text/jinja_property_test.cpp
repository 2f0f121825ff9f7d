#include <string>
#include <vector>

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "support/dice.h"
#include "text/chat_template.h"

namespace burnish {
namespace {

std::string bytes_of(const RenderedChat& chat, ByteRange range) {
  return chat.text.substr(range.begin, range.end - range.begin);
}

std::string render_with(const ChatTemplate& source, const Json& variables) {
  return source.render({.messages = Json(Json::Array{}), .variables = &variables}).text;
}

std::string any_template_text(Dice& dice) {
  return dice.text(8, {"a", "b", " ", "é", "😀", "\n", "\"", "'", "\\", "\x01", "\u2028", "{{", "<|im_end|>"});
}

Json any_json(Dice& dice, int depth) {
  const size_t kind = dice.below(depth > 0 ? 7 : 5);
  const auto integer = static_cast<int64_t>(dice.below(size_t{1} << dice.below(63))) - 9;
  if (kind < 5)
    return std::vector<Json>{
        {}, dice.one_in(2), integer, static_cast<double>(integer) / 7e5, any_template_text(dice)}[kind];
  Json container = kind == 5 ? Json(Json::Array{}) : Json(Json::Object{});
  for (size_t left = dice.below(4); left > 0; --left) {
    const Json item = any_json(dice, depth - 1);
    if (kind == 5) container.get_if<Json::Array>()->push_back(item);
    if (kind == 6) container.set(any_template_text(dice), item);
  }
  return container;
}

/// An expression in which message N supplies only the digit N, and the template only letters and punctuation.
std::string any_expression(Dice& dice, int depth) {
  if (depth == 0)
    return dice.pick(std::vector<std::string>{"messages[0].content", "messages[1].content", "'a,b'", "''"});
  const std::string left = any_expression(dice, depth - 1);
  const std::string right = any_expression(dice, static_cast<int>(dice.below(depth)));
  const std::vector<std::string_view> forms{"({0} ~ {1})",
                                            "({0} + {1})",
                                            "({0} * 2)",
                                            "{0}[1:]",
                                            "{0}[::-2]",
                                            "{0}.strip('a1')",
                                            "{0}.upper()",
                                            "{0}.replace(',', {1})",
                                            "{1}.join({0}.split(','))",
                                            "('%s;%s' % ({0}, {1}))",
                                            "'{{1}}{{0}}'.format({0}, {1})",
                                            "({0} | sort | join)",
                                            "({0} | indent(first=true))",
                                            "twice({0})"};
  return fmt::format(fmt::runtime(dice.pick(forms)), left, right);
}

TEST(JinjaProperty, EachByteKeepsItsWriterThroughAnyExpression) {
  const Json messages =
      parse_json(R"([{"role": "user", "content": "000"}, {"role": "user", "content": "11"}])", "chat");
  for (int seed = 0; seed < 300; ++seed) {
    Dice dice(seed);
    const std::string source = "{% macro twice(s) %}{{ s }}-{{ s }}{% endmacro %}{{ " + any_expression(dice, 4) + " }}";
    const RenderedChat chat = ChatTemplate(source, "t").render({.messages = messages});
    std::string writers(chat.text.size(), '.');
    for (const auto& [bytes, message] : chat.spans) {
      for (size_t at = bytes.begin; at < bytes.end; ++at) writers[at] = static_cast<char>('0' + message);
    }
    std::string expected = chat.text;
    for (char& byte : expected) byte = byte == '0' || byte == '1' ? byte : '.';
    ASSERT_EQ(writers, expected) << source;
  }
}

TEST(JinjaProperty, ATurnIsItsMessageWhateverThatSays) {
  const ChatTemplate chatml(named_chat_template("chatml").value(), "chatml");
  const std::vector<std::string> special_tokens{"<|im_start|>", "<|im_end|>"};
  for (int seed = 0; seed < 200; ++seed) {
    Dice dice(seed);
    std::vector<std::string> contents(1 + dice.below(5));
    Json::Array messages;
    for (std::string& content : contents) {
      content = any_template_text(dice);
      messages.emplace_back(Json::Object{{"role", dice.one_in(2) ? "user" : "assistant"}, {"content", content}});
    }
    const RenderedChat chat = chatml.render({.messages = Json(messages), .special_tokens = special_tokens});
    for (size_t index = 0; index < contents.size(); ++index) {
      const ChatTurn& turn = chat.turns[index];
      ASSERT_EQ(bytes_of(chat, turn.body), contents[index]) << chat.text;
      ASSERT_EQ(bytes_of(chat, turn.terminator), "<|im_end|>") << chat.text;
      ASSERT_TRUE(turn.body.empty() || turn.terminator.begin == turn.body.end) << chat.text;
    }
  }
}

TEST(JinjaProperty, PrintedValuesReadBack) {
  const ChatTemplate as_json("{{ v | tojson(ensure_ascii=ascii, indent=indent) }}", "t");
  const ChatTemplate as_python("{{ [v] }}", "t");
  for (int seed = 0; seed < 300; ++seed) {
    Dice dice(seed);
    const Json value = any_json(dice, 3);
    const Json variables =
        Json::Object{{"v", value}, {"ascii", dice.one_in(2)}, {"indent", dice.one_in(2) ? 2 : Json()}};
    ASSERT_EQ(parse_json(render_with(as_json, variables), "t").dump(), value.dump());
    const std::string literal = render_with(as_python, variables);
    ASSERT_EQ(render_with(ChatTemplate("{{ [v] == " + literal + " }}", "t"), variables), "True") << literal;
  }
}

TEST(JinjaProperty, InverseOperationsUndoEachOther) {
  const ChatTemplate identities(
      "{{ s[:i] ~ s[i:] == s, s[::-1][::-1] == s, s | list | join == s, 'a'.join(s.split('a')) == s, "
      "s.splitlines(true) | join == s, i // k * k + i % k == i, i | string | int == i }}",
      "t");
  for (int seed = 0; seed < 300; ++seed) {
    Dice dice(seed);
    const Json variables = Json::Object{{"s", any_template_text(dice)},
                                        {"i", static_cast<int64_t>(dice.below(25)) - 12},
                                        {"k", dice.pick(std::vector{-5, -2, -1, 1, 3})}};
    ASSERT_EQ(render_with(identities, variables), "(True, True, True, True, True, True, True)") << variables.dump();
  }
}

}  // namespace
}  // namespace burnish
