#include "generate/metrics.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "burnish/error.h"
#include "io/json.h"
#include "text/trimming.h"

namespace burnish {
namespace {

constexpr size_t kMostClasses = 200;
constexpr size_t kLongestClass = 80;

struct Pair {
  std::string_view answer;
  std::string_view reference;
};

/// Such as 7, -0.5, .5 or 1,250.00. A dash after a letter or a digit is no sign.
std::optional<double> last_number(std::string_view text) {
  const auto is_digit = [&](size_t at) { return at < text.size() && text[at] >= '0' && text[at] <= '9'; };
  const auto is_word = [&](size_t at) {
    return at < text.size() && std::isalnum(static_cast<unsigned char>(text[at])) != 0;
  };
  std::optional<double> last;
  for (size_t at = 0; at < text.size();) {
    const bool starts_with_point = text[at] == '.' && is_digit(at + 1) && !is_word(at - 1);
    if (!is_digit(at) && !starts_with_point) {
      ++at;
      continue;
    }
    std::string digits = at > 0 && text[at - 1] == '-' && !is_word(at - 2) ? "-" : "";
    for (bool has_point = false; at < text.size(); ++at) {
      const bool is_point = text[at] == '.' && !has_point && is_digit(at + 1);
      const bool groups = text[at] == ',' && !has_point && is_digit(at + 1) && is_digit(at + 2) && is_digit(at + 3) &&
                          !is_digit(at + 4);
      if (!is_digit(at) && !is_point && !groups) break;
      has_point = has_point || is_point;
      if (!groups) digits += text[at];
    }
    double value = 0;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), value).ec == std::errc()) last = value;
  }
  return last;
}

bool is_json_document(std::string_view text) try {
  if (!text.starts_with('{') && !text.starts_with('[')) return false;
  parse_json(text, "");
  return true;
} catch (const InputError&) {
  return false;
}

/// The share that is right among the rows to which the metric applies, if it applies to more than half.
void add_share(std::string name, std::span<const Pair> pairs, bool (*applies)(std::string_view reference),
               bool (*is_right)(const Pair&), std::vector<Metric>& metrics) {
  size_t rows = 0;
  double right = 0;
  for (const Pair& pair : pairs) {
    if (!applies(pair.reference)) continue;
    ++rows;
    right += is_right(pair) ? 1 : 0;
  }
  if (2 * rows > pairs.size()) metrics.push_back({std::move(name), right / static_cast<double>(rows)});
}

/// F1 = 2 * hits / (the class's references + its answers). An answer that is no class only misses its own.
void add_f1(std::span<const Pair> pairs, std::vector<Metric>& metrics) {
  struct Counts {
    double hits = 0;
    double mentions = 0;
  };
  std::map<std::string_view, Counts> classes;
  for (const auto& [answer, reference] : pairs) {
    ++classes[reference].mentions;
    if (reference.size() > kLongestClass || reference.find('\n') != std::string_view::npos) return;
    if (classes.size() > std::min(kMostClasses, pairs.size() / 2)) return;
  }
  for (const auto& [answer, reference] : pairs) {
    const auto named = classes.find(answer);
    if (named == classes.end()) continue;
    ++named->second.mentions;
    named->second.hits += answer == reference ? 1 : 0;
  }
  const size_t macro = metrics.size();
  metrics.push_back({"macro_f1"});
  double sum = 0;
  for (const auto& [name, counts] : classes)
    sum += metrics.emplace_back(Metric{"f1/" + std::string(name), 2 * counts.hits / counts.mentions}).value;
  metrics[macro].value = sum / static_cast<double>(classes.size());
}

}  // namespace

std::vector<Metric> measure_answers(std::span<const std::string> answers,
                                    std::span<const std::optional<std::string>> references) {
  std::vector<Pair> pairs;
  for (size_t i = 0; i < answers.size(); ++i) {
    if (const auto& reference = references[i])
      pairs.push_back({trimmed(without_thoughts(answers[i])), trimmed(without_thoughts(*reference))});
  }
  std::vector<Metric> metrics;
  if (pairs.empty()) return metrics;
  add_share(
      "exact_match", pairs, [](std::string_view) { return true; },
      [](const Pair& pair) { return pair.answer == pair.reference; }, metrics);
  add_share(
      "number_match", pairs,
      [](std::string_view text) { return !is_json_document(text) && last_number(text.substr(text.rfind('\n') + 1)); },
      [](const Pair& pair) { return last_number(pair.answer) == last_number(pair.reference); }, metrics);
  add_share(
      "json_valid", pairs, is_json_document, [](const Pair& pair) { return is_json_document(pair.answer); }, metrics);
  add_f1(pairs, metrics);
  return metrics;
}

}  // namespace burnish
