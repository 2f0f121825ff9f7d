// Properties of config values and the YAML layer, on inputs drawn from fixed seeds.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>

#include "config/keys.h"
#include "config/yaml.h"
#include "core/error.h"
#include "core/random.h"
#include "support/testing.h"

namespace burnish {
namespace {

class Dice {
 public:
  explicit Dice(uint64_t seed) : key_(random_bits(0, seed)) {}

  uint64_t bits() { return random_bits(key_, drawn_++); }
  size_t below(size_t end) { return bits() % end; }
  template <typename List>
  auto pick(const List& list) {
    return list[below(std::size(list))];
  }

 private:
  uint64_t key_;
  uint64_t drawn_ = 0;
};

constexpr std::string_view kAwkwardPieces[] = {
    "a",  "no", "null", "1e3", " ",  ": ", " #", "- ", "[", "]", "{",  "}",   ",",   "&x ", "*x", "<<: ", "!!str ",
    "\"", "'",  "\\",   "\n",  "\t", "\r", "|",  ">",  "%", "@", "? ", "---", "...", "é",   "灯", "🙂",   "\n  "};

std::string awkward_text(Dice& dice) {
  std::string text;
  for (size_t count = dice.below(5); count > 0; --count) text += dice.pick(kAwkwardPieces);
  return text;
}

Json random_tree(Dice& dice, int depth, bool is_mapping = false) {
  switch (is_mapping ? 6 : dice.below(depth > 0 ? 7 : 5)) {
    case 0:
      return {};
    case 1:
      return dice.below(2) == 0;
    case 2:
      return static_cast<int64_t>(dice.bits()) >> dice.below(64);
    case 3:
      return static_cast<double>(dice.below(4000)) / 4 + 0.125;
    case 4:
      return awkward_text(dice);
    case 5: {
      Json::Array items(dice.below(4));
      for (Json& item : items) item = random_tree(dice, depth - 1);
      return items;
    }
    default:
      Json::Object members;
      for (size_t count = 1 + dice.below(3); count > 0; --count)
        members.emplace_back(fmt::format("k{}", count), random_tree(dice, depth - 1));
      return members;
  }
}

/// Block style, with uneven indentation, comments and blank lines, and here and there flow style.
void write_block(const Json& value, size_t indent, Dice& dice, std::string& text) {
  constexpr std::string_view kLineEnds[] = {"\n", "\n", "  \n", " # a: [b\n", "\n\n", "\n# c\n"};
  const auto write_entry = [&](const std::string& lead, const Json& entry) {
    text += std::string(indent, ' ') + lead;
    const auto* items = entry.get_if<Json::Array>();
    const bool nests = ((items != nullptr && !items->empty()) || entry.get_if<Json::Object>()) && dice.below(4) > 0;
    if (!nests && (!entry.is_null() || dice.below(2) == 0)) text += " " + entry.dump();
    text += dice.pick(kLineEnds);
    if (nests) write_block(entry, indent + 1 + dice.below(4), dice, text);
  };
  if (const auto* members = value.get_if<Json::Object>()) {
    for (const auto& [key, member] : *members) write_entry(key + ":", member);
  } else {
    for (const Json& item : *value.get_if<Json::Array>()) write_entry("-", item);
  }
}

std::string with_line_ends(std::string_view text, std::string_view ending) {
  std::string result;
  for (const char& letter : text) result += letter == '\n' ? ending : std::string_view(&letter, 1);
  return result;
}

Setting scalar(std::string text) { return {.form = Setting::Form::Scalar, .scalar = std::move(text)}; }

TEST(YamlProperty, ATreeReadsBackHoweverItIsLaidOut) {
  constexpr std::string_view kEndings[] = {"\n", "\r\n", "\r"};
  constexpr std::string_view kOpenings[] = {"", "---\n", "\xef\xbb\xbf", "# c\n\n"};
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    Dice dice(seed);
    const Json tree = random_tree(dice, 4, true);
    std::string text(dice.pick(kOpenings));
    write_block(tree, 0, dice, text);
    ASSERT_EQ(parse_yaml(with_line_ends(text, dice.pick(kEndings)), "f").json().dump(), tree.dump()) << text;
  }
}

TEST(YamlProperty, ARepeatedKeyIsRefusedWithItsLine) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    Dice dice(seed);
    std::string text;
    write_block(random_tree(dice, 3, true), 0, dice, text);
    const std::string place = fmt::format("f:{}: `k1` is already set", std::ranges::count(text, '\n') + 1);
    ASSERT_TRUE(is_refused([&] { parse_yaml(text + "k1: 1\n", "f"); }, {place})) << text;
  }
}

TEST(ValueProperty, ANumberIsTheSameInEverySpelling) {
  Dice dice(1);
  for (int round = 0; round < 2000; ++round) {
    const auto number = std::bit_cast<double>(dice.bits());
    if (!std::isnormal(number)) continue;
    for (const std::string& text : {fmt::format("{}", number), fmt::format("{:+.17E}", number)})
      ASSERT_EQ(scalar(text).number(), number) << text;

    const auto whole = static_cast<int64_t>(dice.below(1'000'000));
    for (const std::string& text : {fmt::format("{}000", whole), fmt::format("{}_000", whole),
                                    fmt::format("+{}e3", whole), fmt::format("{}000.0", whole)})
      ASSERT_EQ(scalar(text).integer(), 1000 * whole) << text;
    ASSERT_THROW(scalar(fmt::format("{}.5", whole)).integer(), InputError);
    ASSERT_EQ(scalar(fmt::format("{} KiB", whole + 1)).bytes(), (whole + 1) << 10);
  }
}

TEST(ValueProperty, OnlyWhatIsWrittenAsANumberIsOne) {
  constexpr std::string_view kPieces[] = {"1", "25", "0", "+", "-", ".", "e", "x", ",", " ", "inf", "nan"};
  Dice dice(2);
  int accepted = 0;
  for (int round = 0; round < 5000; ++round) {
    std::string text;
    for (size_t count = 1 + dice.below(4); count > 0; --count) text += dice.pick(kPieces);
    char* end = nullptr;
    const double expected = std::strtod(text.c_str(), &end);
    if (*end == 0 && std::isfinite(expected) && text.find_first_of("x ") == std::string::npos) {
      ASSERT_EQ(scalar(text).number(), expected) << text;
      ++accepted;
    } else {
      ASSERT_THROW(scalar(text).number(), InputError) << text;
    }
  }
  EXPECT_GT(accepted, 300);
}

class ConfigProperty : public testing::Test {
 protected:
  /// The message of the refusal, or nothing. Any other exception fails the test.
  std::string refusal(const std::string& text, const std::vector<Override>& overrides = {}) const {
    // Some file systems flush a file that is overwritten, which would take most of these tests' time.
    std::filesystem::remove(folder_.path() / "run.yml");
    try {
      read_run_config({folder_.write("run.yml", text), overrides}, [](const std::string& /*notice*/) {});
      return "";
    } catch (const InputError& error) {
      return error.what();
    }
  }

 private:
  TemporaryFolder folder_;
};

TEST_F(ConfigProperty, AnyValueOfAnyKeyIsTakenOrRefusedWithItsPlaceAndAsAnOverrideAlike) {
  constexpr std::string_view kValues[] = {"0",
                                          "1",
                                          "-1",
                                          "0.5",
                                          "3",
                                          "1e9",
                                          "1e400",
                                          "nan",
                                          "true",
                                          "no",
                                          "auto",
                                          "word",
                                          "2GiB",
                                          "[]",
                                          "[1, 2]",
                                          "[a]",
                                          "[[a]]",
                                          "[{}]",
                                          "{}",
                                          "{a: }",
                                          "null",
                                          "{a: 1}",
                                          "[{path: a, type: [b]}]"};
  Dice dice(3);
  for (const Key& key : key_table()) {
    const std::string name(key.description.name);
    const bool is_honoured = key.description.treatment == KeyTreatment::Honoured;
    const std::string rest = name == "base_model" ? "" : "base_model: m\n";
    for (const std::string_view value : kValues) {
      if (!is_honoured && key.read == nullptr && dice.below(8) > 0) continue;
      const std::string message = refusal(fmt::format("{}: {}\n{}", name, value, rest));
      // On the command line, a text that starts with a bracket needs no quotes.
      const bool is_text = key.rule.kind == ValueRule::Kind::Text && value.find_first_of("[{") == 0;
      const std::string alike = is_text ? refusal(fmt::format("{}: '{}'\n{}", name, value, rest)) : message;
      if (!message.empty()) {
        ASSERT_NE(message.find("run.yml"), std::string::npos) << message;
        ASSERT_NE(message.find(name), std::string::npos) << message;
      }
      ASSERT_EQ(refusal(rest + "strict:\n", {{name, std::string(value)}}).empty(), alike.empty())
          << name << ": " << value;
    }
  }
}

TEST_F(ConfigProperty, OneSlipInAKeyIsNeverTakenAndGetsASuggestion) {
  Dice dice(4);
  for (const Key& key : key_table()) {
    std::string name(key.description.name);
    name.insert(1 + dice.below(name.size()), 1, 'q');
    ASSERT_NE(refusal("base_model: m\n" + name + ": 1").find(fmt::format("did you mean `{}`", key.description.name)),
              std::string::npos)
        << name;
  }
}

TEST_F(ConfigProperty, ADamagedConfigIsReadOrRefusedWithItsName) {
  const std::string whole = R"(base_model: m
datasets:
  - &chat {path: a, type: chat_template, roles: {user: [b]}, train_on_eos: last}
  - <<: *chat
    split: train[:20%]
  - path: c
    type:
      format: |
        Q: {instruction}
special_tokens: {pad_token: "<pad>"}
sequence_len: 1_024
min_sample_len: 8
val_set_size: .25
early_stopping_patience: 2
adapter: qlora
memory_limit: 2GiB
)";
  ASSERT_EQ(refusal(whole), "");
  int refused = 0;
  for (uint64_t seed = 0; seed < 2000; ++seed) {
    Dice dice(seed);
    std::string text = whole;
    for (size_t edits = 1 + dice.below(3); edits > 0; --edits) {
      const size_t at = dice.below(text.size());
      const std::string piece =
          dice.below(4) == 0 ? std::string(1, static_cast<char>(dice.bits())) : awkward_text(dice);
      text.replace(at, dice.below(6), piece);
    }
    const std::string message = refusal(text);
    ASSERT_TRUE(message.empty() || message.find("run.yml") != std::string::npos) << message << "\n" << text;
    refused += message.empty() ? 0 : 1;
  }
  EXPECT_GT(refused, 1000);
  EXPECT_LT(refused, 2000);
}

}  // namespace
}  // namespace burnish
