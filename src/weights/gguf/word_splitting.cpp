#include "weights/gguf/word_splitting.h"

#include <string>
#include <vector>

#include "core/error.h"
#include "text/tokenizer/steps.h"

namespace burnish::gguf {
namespace {

using tokenizer::Metaspace;
using tokenizer::steps_of;

[[noreturn]] void reject_pipeline(const JsonField& stage) {
  stage.reject("is not one that Burnish knows llama.cpp to have; convert the model with convert_hf_to_gguf.py");
}

/// Files spell line ends in a pattern either way.
std::string with_escaped_line_ends(std::string_view pattern) {
  std::string escaped;
  for (const char c : pattern) escaped += c == '\n' ? R"(\n)" : (c == '\r' ? R"(\r)" : std::string(1, c));
  return escaped;
}

/// Empty for an unknown pattern of words.
std::string_view name_of_pattern(const std::string& pattern, bool ignores_merges) {
  const std::string endings = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
  const std::string lead = R"([^\r\n\p{L}\p{N}]?)";
  const auto by_letters = [&](const char* digits, bool keeps_marks = false) {
    const std::string letters = keeps_marks ? R"(\p{L}\p{M})" : R"(\p{L})";
    return fmt::format("{}|{}{}+|{}", endings, lead, keeps_marks ? "[" + letters + "]" : letters, digits) +
           R"(| ?[^\s)" + letters + R"(\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
  };
  const auto by_case = [&](const std::string& ending, const char* digits) {
    const std::string upper = lead + R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
    const std::string lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
    return fmt::format("{0}*{1}+{2}|{0}+{1}*{2}|{3}", upper, lower, ending, digits) +
           R"(| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
  };
  if (pattern == by_letters(R"(\p{N}{1,3})")) return ignores_merges ? "llama-bpe" : "dbrx";
  if (pattern == by_letters(R"(\p{N})")) return "qwen2";
  if (pattern == by_letters(R"(\p{N})", true)) return "qwen35";
  if (pattern == by_case("", R"(\p{N})")) return "tekken";
  return pattern == by_case(endings + "?", R"(\p{N}{1,3})") ? "gpt-4o" : "";
}

/// The last of the steps is ByteLevel.
std::string_view name_of_byte_level(const std::vector<JsonField>& steps, bool ignores_merges) {
  if (steps.size() > 2 || steps.back()["add_prefix_space"].boolean()) return "";
  const JsonField& first = steps.front();
  if (steps.back()["use_regex"].boolean_or(true)) {
    if (steps.size() == 1) return "gpt-2";
    return first["type"].string() == "Digits" && first["individual_digits"].boolean() ? "smollm" : "";
  }
  if (first["type"].string() != "Split") return "";
  const bool keeps_matches = first["behavior"].string() == (first["invert"].boolean_or(false) ? "Removed" : "Isolated");
  const std::string pattern = with_escaped_line_ends(first["pattern"]["Regex"].string_or(""));
  return keeps_matches ? name_of_pattern(pattern, ignores_merges) : "";
}

/// A whole text is one word, in which a mark stands for each space.
WordSplitting recognise_sentencepiece(const JsonField& document, const Notify& notify) {
  constexpr std::string_view kWordMark = "▁";
  WordSplitting splitting;
  bool marks_spaces = false;
  for (const JsonField& step : steps_of(document["normalizer"], "normalizers")) {
    const std::string& type = step["type"].string();
    if (type == "Prepend" && step["prepend"].string() == kWordMark) {
      splitting.adds_space = true;
    } else if (type == "Replace" && step["pattern"]["String"].string_or("") == " " &&
               step["content"].string() == kWordMark) {
      marks_spaces = true;
    } else {
      reject_pipeline(document["normalizer"]);
    }
  }
  for (const JsonField& step : steps_of(document["pre_tokenizer"], "pretokenizers")) {
    const std::string& type = step["type"].string();
    if (type == "Split" && marks_spaces && step["pattern"]["String"].string_or("") == " ") continue;  // None is left.
    if (type != "Metaspace" || step["split"].boolean_or(true)) reject_pipeline(document["pre_tokenizer"]);
    const Metaspace metaspace(step);
    marks_spaces = metaspace.replacement == kWordMark;
    splitting.adds_space |= metaspace.prepend != Metaspace::Prepend::Never;
    if (metaspace.prepend == Metaspace::Prepend::Never) continue;
    notify(
        "llama.cpp puts a space before the text and after each special token, even where this tokenizer does not, so a "
        "prompt's tokens can differ there");
  }
  if (!marks_spaces || !document["model"]["byte_fallback"].boolean_or(false)) reject_pipeline(document["model"]);
  return splitting;
}

}  // namespace

WordSplitting recognise_splitting(const JsonField& tokenizer, const Notify& notify) {
  const std::vector<JsonField> steps = steps_of(tokenizer["pre_tokenizer"], "pretokenizers");
  if (steps.empty() || steps.back()["type"].string() != "ByteLevel") return recognise_sentencepiece(tokenizer, notify);
  for (const JsonField& step : steps_of(tokenizer["normalizer"], "normalizers")) {
    if (step["type"].string() != "NFC") reject_pipeline(tokenizer["normalizer"]);  // Nearly all text is in NFC.
  }
  const std::string_view name = name_of_byte_level(steps, tokenizer["model"]["ignore_merges"].boolean_or(false));
  if (name.empty()) reject_pipeline(tokenizer["pre_tokenizer"]);
  return {.is_byte_level = true, .name = name};
}

}  // namespace burnish::gguf
