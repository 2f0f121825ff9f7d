// The engine's errors, limits and provenance. tests/python compares its output with that of transformers.

#include <string>
#include <string_view>

#include <gtest/gtest.h>

#include "support/testing.h"
#include "text/chat_template.h"

namespace burnish {
namespace {

RenderedChat render(std::string_view source) {
  const Json messages = parse_json(R"([{"role": "user", "content": " añ,b "},
                                       {"role": "assistant", "content": "x\"y", "data": {"k": [1, null]}}])",
                                   "chat");
  return ChatTemplate(source, "t.jinja").render({.messages = messages, .time = 86'399});
}

/// The output with what message N supplied in «N:...».
std::string marked(std::string_view source) {
  const RenderedChat chat = render(source);
  std::string text;
  size_t done = 0;
  for (const auto& [bytes, message] : chat.spans) {
    text.append(chat.text, done, bytes.begin - done).append("«" + std::to_string(message) + ":");
    text.append(chat.text, bytes.begin, bytes.end - bytes.begin).append("»");
    done = bytes.end;
  }
  return text + chat.text.substr(done);
}

testing::AssertionResult fails(std::string_view source, std::string_view place, std::string_view problem) {
  return is_refused([&] { render(source); }, {place, problem});
}

std::string repeated(std::string_view part, int count) {
  std::string text;
  for (int done = 0; done < count; ++done) text += part;
  return text;
}

TEST(Jinja, ProvenanceSurvivesStringOperations) {
  EXPECT_EQ(marked("{{ '<' + messages[0].content | trim ~ messages[1].content ~ '>' }}"), "<«0:añ,b»«1:x\"y»>");
  EXPECT_EQ(marked("{{ ('ab' ~ messages[0].content)[1:5] }}"), "b«0: añ»");
  EXPECT_EQ(marked("{{ ('ab' ~ messages[1].content)[::-1] }}"), "«1:y\"x»ba");
  EXPECT_EQ(marked("{{ messages[0].content.split(',') | map('upper') | join('|') }}"), "«0: AÑ»|«0:B »");
  EXPECT_EQ(marked("{{ (',' ~ messages[0].content) | replace(',', '--') }}"), "--«0: añ--b »");
  EXPECT_EQ(marked("{{ '[X]'.replace('X', messages[1].content) }}"), "[«1:x\"y»]");
  EXPECT_EQ(marked("{{ '[X]'.replace('X', '- ' ~ messages[1].content) }}"), "[- «1:x\"y»]");
  EXPECT_EQ(marked("{{ '[{}]'.format(messages[1].content) }}"), "[«1:x\"y»]");
  EXPECT_EQ(marked("{{ messages[1].role }}"), "assistant");
}

TEST(Jinja, ProvenanceSurvivesJsonMacrosAndBlocks) {
  EXPECT_EQ(marked("{{ [messages[1].content, messages[1].data] | tojson }}"), R"([«1:"x\"y"», «1:{"k": [1, null]}»])");
  EXPECT_EQ(
      marked("{% macro f(m) %}({{ m.content }}){% endmacro %}{% set s %}{{ f(messages[1]) }}!{% endset %}{{ s }}"),
      "(«1:x\"y»)!");
  EXPECT_EQ(marked("{% set n = namespace(s='') %}{% for m in messages %}{% set n.s = n.s ~ m.content ~ ';' %}"
                   "{% endfor %}{{ n.s }}"),
            "«0: añ,b »;«1:x\"y»;");
}

TEST(Jinja, TheTimeIsTheCallers) {
  EXPECT_EQ(render("{{ strftime_now('%d %b %Y %H:%M') }}").text, "01 Jan 1970 23:59");
}

TEST(Jinja, WindowsLineEndsReadAsPlainOnes) {
  EXPECT_EQ(render("{% if true %}\r\n  a\r\n  {% endif %}\r\n{{ 'b\r\nc' }}\r\n").text, "  a\nb\nc");
}

TEST(Jinja, SyntaxErrorsNameTheLine) {
  EXPECT_TRUE(fails("a\n{{ 1 + }}", "t.jinja:2:", "expected a value"));
  EXPECT_TRUE(fails("\n{% for a in b %}\n\nx", "t.jinja:4:", "block on line 2 is never closed"));
  EXPECT_TRUE(fails("\n\n{{ 'a\n\n", "t.jinja:3:", "string is never closed"));
  EXPECT_TRUE(fails("{# a\nb #}\n{% endif %}", "t.jinja:3:", "`endif`"));
  EXPECT_TRUE(fails("\n\xff", "t.jinja:2:", "UTF-8"));
  EXPECT_TRUE(fails("{{ '\\ud800' }}", "t.jinja:1:", "does not name a character"));
  EXPECT_TRUE(fails("{% include 'other.jinja' %}", "t.jinja:1:", "`include`"));
  EXPECT_TRUE(fails("{% for a in b %}{% macro f() %}{% break %}{% endmacro %}{% endfor %}", ":1:", "outside a loop"));
}

TEST(Jinja, RenderingErrorsNameTheLine) {
  EXPECT_TRUE(fails("\n{{ missing.name }}", "t.jinja:2:", "`missing` is undefined"));
  EXPECT_TRUE(
      fails("{% macro f() %}\n{{ 'a' + 1 }}\n{% endmacro %}\n{{ f() }}", "t.jinja:2:", "a string and an integer"));
  EXPECT_TRUE(fails("\n\n{{ raise_exception('No system role') }}", "t.jinja:3:", "No system role"));
  EXPECT_TRUE(fails("{{ strftime_now('é\\0') }}", "t.jinja:1:", "NUL"));
  EXPECT_TRUE(fails("{{ 1 | shout }}", "t.jinja:1:", "`shout`"));
  EXPECT_TRUE(fails("{{ 2 ** 64 }}", "t.jinja:1:", "64 bits"));
  EXPECT_TRUE(fails("{{ (-9223372036854775807 - 1) // -1 }}", "t.jinja:1:", "64 bits"));
}

TEST(Jinja, DeepSourceIsRefused) {
  for (const std::string_view opener : {"(", "[", "-", "not ", "f(", "1 if 1 else "}) {
    EXPECT_TRUE(fails("{{ " + repeated(opener, 5000) + "1 }}", "t.jinja:1:", "nested")) << opener;
  }
  for (const std::string_view link : {" + 1", " | abs", ".a", " or 1", "()", " if 1"}) {
    EXPECT_TRUE(fails("{{ a" + repeated(link, 5000) + " }}", "t.jinja:1:", "chains")) << link;
  }
  EXPECT_TRUE(fails(repeated("{% if 1 %}", 5000), "t.jinja:1:", "nested"));
  EXPECT_TRUE(fails(std::string(2 << 20, 'a'), "t.jinja:1:", "larger than"));
}

TEST(Jinja, EndlessGrowthIsRefused) {
  const auto grown = [](const std::string& start, const std::string& step) {
    return "{% set n = namespace(v=" + start + ") %}{% for i in range(999) %}{% set n.v = " + step + " %}{% endfor %}";
  };
  EXPECT_TRUE(fails("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", ":1:", "levels deep"));
  EXPECT_TRUE(fails("{% macro f(a=f()) %}{% endmacro %}{{ f() }}", ":1:", "levels deep"));
  EXPECT_TRUE(fails(grown("'a'", "n.v ~ n.v"), ":1:", "a text of more than"));
  EXPECT_TRUE(fails(grown("[]", "[n.v]"), ":1:", "nested more than"));
  EXPECT_TRUE(fails(grown("'a' * 1000000", "'b' ~ n.v"), ":1:", "memory"));
  EXPECT_TRUE(fails("{{ range(10 ** 9) }}", ":1:", "`range`"));
}

TEST(Jinja, EndlessWorkIsRefused) {
  EXPECT_TRUE(
      fails("{% set s = 'a' * 1000000 %}{% for i in range(99999) %}{{ 'b' in s }}{% endfor %}", ":1:", "steps"));
  EXPECT_TRUE(fails("{{ [1] * 10 ** 12 }}", ":1:", "steps"));
}

TEST(Jinja, ValuesMayFormCycles) {
  EXPECT_EQ(render("{% set n = namespace() %}{% set n.self = [n] %}{% macro f() %}{% endmacro %}{% set n.f = f %}"
                   "{{ n.self[0].self[0] == n }}")
                .text,
            "True");
}

TEST(Jinja, BuildingALongTextPieceByPieceStaysWithinTheLimits) {
  EXPECT_EQ(render("{% set n = namespace(s='') %}{% for i in range(50000) %}{% set n.s = n.s ~ 'abcdefghij' %}"
                   "{% endfor %}{{ n.s | length }}")
                .text,
            "500000");
}

}  // namespace
}  // namespace burnish
