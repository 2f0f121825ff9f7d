#include "config/setting.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <numeric>
#include <optional>

#include "core/error.h"
#include "platform/system.h"

namespace burnish {
namespace {

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

std::optional<bool> parse_boolean(std::string_view text) {
  const std::string word = lower_case(text);
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  return std::nullopt;
}

/// YAML allows a leading + and underscores between digits.
template <typename Number>
std::optional<Number> parse_number(std::string_view text) {
  std::string digits(text.substr(text.starts_with('+') ? 1 : 0));
  if (digits.starts_with('_') || text.starts_with("+-")) return std::nullopt;
  std::erase(digits, '_');
  Number value{};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (error != std::errc() || end != digits.data() + digits.size() || !std::isfinite(value)) return std::nullopt;
  return value;
}

[[noreturn]] void reject_value(const Setting& setting, std::string_view wanted) {
  constexpr size_t kLongestQuote = 60;
  std::string found = fmt::format("`{}`", setting.scalar.substr(0, kLongestQuote));
  if (setting.form == Setting::Form::Empty) found = "blank";
  if (setting.form == Setting::Form::List) found = "a list";
  if (setting.form == Setting::Form::Mapping) found = "a mapping";
  setting.reject(fmt::format("must be {}, but is {}", wanted, found));
}

/// The Levenshtein distance.
size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter == to[j - 1] ? 0 : 1)});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

}  // namespace

bool Setting::is_off() const { return is_unset() || parse_boolean(scalar) == false; }

const Setting* Setting::find(std::string_view name) const {
  const auto found = std::ranges::find(members(), name, &Setting::key);
  return found == children.end() || found->is_unset() ? nullptr : &*found;
}

bool Setting::boolean() const {
  const auto value = parse_boolean(scalar);
  if (!value) reject_value(*this, "true or false");
  return *value;
}

int64_t Setting::integer() const {
  constexpr int64_t kLargestExact = int64_t{1} << 53;
  return integer_in(-kLargestExact, kLargestExact);
}

double Setting::number() const {
  const auto value = parse_number<double>(scalar);
  if (!value) reject_value(*this, "a number");
  return *value;
}

int64_t Setting::integer_in(int64_t least, int64_t most) const {
  const auto value = parse_number<double>(scalar);  // So that 1e3 and 16.0 count.
  if (!value || *value != std::floor(*value) || *value < least || *value > most) {
    reject_value(*this, fmt::format("a whole number from {} to {}", least, most));
  }
  return static_cast<int64_t>(*value);
}

double Setting::number_in(double least, double most) const {
  const auto value = parse_number<double>(scalar);
  if (!value || *value < least || *value > most)
    reject_value(*this, fmt::format("a number from {} to {}", least, most));
  return *value;
}

double Setting::positive_number() const {
  constexpr double kLargest = 1e9;
  const auto value = parse_number<double>(scalar);
  if (!value || *value <= 0 || *value > kLargest) reject_value(*this, "a number above 0, and at most 1e9");
  return *value;
}

int64_t Setting::bytes() const {
  using Unit = std::pair<std::string_view, double>;
  constexpr auto kUnits = std::to_array<Unit>({{"", 0x1p30},
                                               {"b", 1},
                                               {"kib", 0x1p10},
                                               {"mib", 0x1p20},
                                               {"gib", 0x1p30},
                                               {"tib", 0x1p40},
                                               {"kb", 1e3},
                                               {"mb", 1e6},
                                               {"gb", 1e9},
                                               {"tb", 1e12}});
  std::string compact = lower_case(scalar);
  std::erase(compact, ' ');
  const size_t split = compact.find_last_of("0123456789.") + 1;
  const auto count = parse_number<double>(compact.substr(0, split));
  const auto* unit = std::ranges::find(kUnits, compact.substr(split), &Unit::first);
  const double total = count && unit != kUnits.end() ? *count * unit->second : 0;
  if (total < 1 || total > 0x1p60) reject_value(*this, "a size such as 10GiB or 500MB");
  return static_cast<int64_t>(total);
}

const std::string& Setting::text() const {
  if (form != Form::Scalar) reject_value(*this, "text (in quotes, if it starts with [ or {)");
  return scalar;
}

const std::string& Setting::one_of(const std::vector<std::string_view>& words) const {
  if (form == Form::Scalar && std::ranges::count(words, scalar) > 0) return scalar;
  std::string wanted;
  for (const std::string_view& word : words) {
    const bool is_last = &word == &words.back();
    wanted += fmt::format("{}`{}`", wanted.empty() ? "" : (is_last ? " or " : ", "), word);
  }
  reject_value(*this, wanted);
}

std::vector<std::string> Setting::texts() const {
  if (form == Form::Scalar) return {scalar};
  std::vector<std::string> all;
  for (const Setting& item : items()) all.push_back(item.text());
  return all;
}

const std::vector<Setting>& Setting::items() const {
  if (form != Form::List) reject_value(*this, "a list, with `- ` before each entry");
  return children;
}

const std::vector<Setting>& Setting::members() const {
  if (form != Form::Mapping) reject_value(*this, "a mapping, with one `key: value` on each line");
  return children;
}

Json Setting::json() const {
  if (form == Form::Empty) return {};
  if (form == Form::List) {
    Json::Array array;
    for (const Setting& item : children) array.push_back(item.json());
    return array;
  }
  if (form == Form::Mapping) {
    Json::Object object;
    for (const Setting& member : children) object.emplace_back(member.key, member.json());
    return object;
  }
  if (quoted) return scalar;
  if (const auto value = parse_boolean(scalar)) return *value;
  if (const auto value = parse_number<int64_t>(scalar)) return *value;
  if (const auto value = parse_number<double>(scalar)) return *value;
  return scalar;
}

void Setting::reject(std::string_view problem) const {
  refuse_value(place, path, "the config", problem, ErrorCode::BadValue);
}

void Setting::reject_as_unknown(const std::vector<std::string_view>& known) const {
  const std::string_view nearest = nearest_word(key, known);
  const std::string remedy =
      nearest.empty() ? "remove it (`burnish keys` lists them all)" : fmt::format("did you mean `{}`?", nearest);
  refuse_value(place, path, "the config", "is not a known key; " + remedy, ErrorCode::UnknownKey);
}

std::string expand_home(const std::string& path) {
  if (path != "~" && !path.starts_with("~/")) return path;
  const auto home = environment_variable("HOME");
  if (!home) refuse("{}: HOME is not set, so `~` means nothing; write the whole path", path);
  return *home + path.substr(1);
}

std::string_view nearest_word(std::string_view word, const std::vector<std::string_view>& known) {
  constexpr size_t kLongestWord = 100;
  const std::string typed = lower_case(word.substr(0, kLongestWord));
  std::string_view nearest;
  size_t least = typed.size() / 3 + 2;
  for (const std::string_view candidate : known) {
    const size_t distance = edit_distance(typed, candidate);
    if (distance >= least) continue;
    least = distance;
    nearest = candidate;
  }
  return nearest;
}

}  // namespace burnish
