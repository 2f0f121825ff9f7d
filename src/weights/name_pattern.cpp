#include "weights/name_pattern.h"

#include <algorithm>
#include <array>
#include <utility>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "core/error.h"
#include "families/tensor_names.h"

namespace burnish {
namespace {

/// Real expressions take a few thousand steps on a module's name.
constexpr uint32_t kMaxSteps = 200'000;

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

PCRE2_SPTR as_units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string explain(int error) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(error, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

}  // namespace

struct NamePattern::Regex {
  Owned<pcre2_code> code;
  Reject reject;
};

NamePattern NamePattern::suffix(std::string text) {
  NamePattern pattern;
  pattern.text_ = std::move(text);
  return pattern;
}

NamePattern NamePattern::regex(std::string text, Reject reject) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  Owned<pcre2_code> code(
      pcre2_compile(as_units(text), text.size(), PCRE2_ANCHORED | PCRE2_ENDANCHORED, &error, &offset, nullptr),
      &pcre2_code_free);
  if (!code) {
    reject(fmt::format("holds `{}`, which is not a valid regular expression ({}); correct it", text, explain(error)));
  }
  NamePattern pattern;
  pattern.text_ = std::move(text);
  pattern.regex_ = std::make_shared<const Regex>(Regex{std::move(code), std::move(reject)});
  return pattern;
}

bool NamePattern::matches(std::string_view name) const {
  if (!regex_) return name == text_ || name.ends_with('.' + text_);
  const Owned<pcre2_match_data> data(pcre2_match_data_create(1, nullptr), &pcre2_match_data_free);
  const Owned<pcre2_match_context> limits(pcre2_match_context_create(nullptr), &pcre2_match_context_free);
  if (!data || !limits) throw std::bad_alloc();
  pcre2_set_match_limit(limits.get(), kMaxSteps);
  const int result = pcre2_match(regex_->code.get(), as_units(name), name.size(), 0, 0, data.get(), limits.get());
  if (result < 0 && result != PCRE2_ERROR_NOMATCH) {
    regex_->reject(fmt::format("holds `{}`, which cannot be matched ({}); simplify it", text_, explain(result)));
  }
  return result >= 0;
}

bool NamePattern::matches_in_tower(const std::string& name) const {
  // An expression that rules out one spelling must not be let in by another.
  if (text_.find("(?!") != std::string::npos || text_.find("(?<!") != std::string::npos) return matches(name);
  return std::ranges::any_of(tower_spellings(name), [this](const std::string& spelling) { return matches(spelling); });
}

bool NamePattern::mentions_tower() const {
  constexpr std::string_view kWords[] = {"vision", "visual", "multi_modal", "projector", "merger"};
  return std::ranges::any_of(kWords, [this](std::string_view word) { return text_.find(word) != std::string::npos; });
}

}  // namespace burnish
