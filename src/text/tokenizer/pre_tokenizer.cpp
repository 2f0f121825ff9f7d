#include "text/tokenizer/pre_tokenizer.h"

#include <array>
#include <utility>

#include "core/error.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/steps.h"
#include "text/tokenizer/utf8.h"

namespace burnish::tokenizer {
namespace {

/// GPT-2's words, which `ByteLevel` implies.
constexpr std::string_view kByteLevelWords =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// What becomes of a delimiter.
enum class Behavior { Removed, Isolated, MergedWithPrevious, MergedWithNext, Contiguous };

Behavior read_behavior(const JsonField& field) {
  const std::string& name = field.string();
  if (name == "Removed") return Behavior::Removed;
  if (name == "Isolated") return Behavior::Isolated;
  if (name == "MergedWithPrevious") return Behavior::MergedWithPrevious;
  if (name == "MergedWithNext") return Behavior::MergedWithNext;
  if (name == "Contiguous") return Behavior::Contiguous;
  field.reject(fmt::format("is {}, which is no way to split; restore the model's own file", name));
}

/// Whether a stretch of a word continues the stretch before it.
bool joins(Behavior behavior, bool previous_is_delimiter, bool is_delimiter) {
  if (behavior == Behavior::MergedWithPrevious) return is_delimiter && !previous_is_delimiter;
  if (behavior == Behavior::MergedWithNext) return previous_is_delimiter && !is_delimiter;
  return behavior == Behavior::Contiguous && previous_is_delimiter == is_delimiter;
}

/// Cuts each word at its delimiters: the pattern's matches or, if inverted, what lies between them.
struct Split {
  Pattern pattern;
  Behavior behavior = Behavior::Isolated;
  bool invert = false;

  void operator()(Words& words) const {
    std::vector<Range> result;
    std::vector<Range> matches;
    for (const Range word : words.ranges) {
      const size_t first = result.size();
      uint32_t done = word.begin;
      bool previous_is_delimiter = false;
      const auto take_until = [&](uint32_t end, bool is_delimiter) {
        if (result.size() > first && joins(behavior, previous_is_delimiter, is_delimiter)) {
          result.back().end = end;
        } else if (behavior != Behavior::Removed || !is_delimiter) {
          result.push_back({done, end});
        }
        done = end;
        previous_is_delimiter = is_delimiter;
      };
      pattern.find_all(words.text.text(word), matches);
      for (const Range match : matches) {
        if (done < word.begin + match.begin) take_until(word.begin + match.begin, invert);
        take_until(word.begin + match.end, !invert);
      }
      if (done < word.end) take_until(word.end, invert);
    }
    std::erase_if(result, [](Range word) { return word.empty(); });
    words.ranges = std::move(result);
  }
};

/// Puts `prefix` before each word that lacks it, or only before the word that starts the original text.
struct AddPrefix {
  std::string prefix;
  bool only_at_start = false;

  void operator()(Words& words) const {
    AlignedText result = words.text.emptied();
    for (Range& word : words.ranges) {
      const uint32_t begin = result.size();
      const Range source = words.text.source({word.begin, word.begin + 1});
      if (!words.text.text(word).starts_with(prefix) && (!only_at_start || source.begin == 0)) {
        result.append(prefix, source);
      }
      result.append(words.text, word);
      word = {begin, result.size()};
    }
    words.text = std::move(result);
  }
};

/// Writes each byte as the text that a table gives for it.
struct Respell {
  std::array<std::string, 256> spellings;

  void operator()(Words& words) const {
    AlignedText result = words.text.emptied();
    const std::string_view text = words.text.text();
    for (Range& word : words.ranges) {
      const uint32_t begin = result.size();
      for (uint32_t i = word.begin; i < word.end; ++i) {
        result.append(spellings[static_cast<unsigned char>(text[i])], words.text.source({i, i + 1}));
      }
      word = {begin, result.size()};
    }
    words.text = std::move(result);
  }
};

Respell bytes_as_characters() {
  Respell step;
  for (size_t byte = 0; byte < 256; ++byte)
    step.spellings[byte] = to_utf8(byte_character(static_cast<unsigned char>(byte)));
  return step;
}

Respell spaces_as(const std::string& replacement) {
  Respell step;
  for (size_t byte = 0; byte < 256; ++byte) step.spellings[byte].push_back(static_cast<char>(byte));
  step.spellings[' '] = replacement;
  return step;
}

}  // namespace

PreTokenizer::PreTokenizer(const JsonField& stage) {
  for (const JsonField& step : steps_of(stage, "pretokenizers")) {
    const std::string& type = step["type"].string();
    if (type == "Split") {
      steps_.emplace_back(
          Split{Pattern(step["pattern"]), read_behavior(step["behavior"]), step["invert"].boolean_or(false)});
    } else if (type == "Digits") {
      const bool singly = step["individual_digits"].boolean();
      steps_.emplace_back(Split{Pattern::regex(R"(\p{N})"), singly ? Behavior::Isolated : Behavior::Contiguous});
    } else if (type == "ByteLevel") {
      if (step["add_prefix_space"].boolean()) steps_.emplace_back(AddPrefix{" "});
      if (step["use_regex"].boolean_or(true)) steps_.emplace_back(Split{Pattern::regex(kByteLevelWords)});
      steps_.emplace_back(bytes_as_characters());
    } else if (type == "Metaspace") {
      const Metaspace metaspace(step);
      steps_.emplace_back(spaces_as(metaspace.replacement));
      if (metaspace.prepend != Metaspace::Prepend::Never) {
        steps_.emplace_back(AddPrefix{metaspace.replacement, metaspace.prepend == Metaspace::Prepend::First});
      }
      if (step["split"].boolean_or(true)) {
        steps_.emplace_back(Split{Pattern::literal(metaspace.replacement), Behavior::MergedWithNext});
      }
    } else {
      reject_type(step, "ByteLevel, Digits, Metaspace and Split");
    }
  }
}

Words PreTokenizer::split(AlignedText text) const {
  const Range whole{0, text.size()};
  Words words{.text = std::move(text), .ranges = {whole}};
  for (const auto& step : steps_) step(words);
  return words;
}

}  // namespace burnish::tokenizer
