#include "config/sweep_file.h"

#include <algorithm>
#include <cctype>
#include <set>

#include <fmt/format.h>

#include "core/error.h"
#include "platform/hash.h"

namespace burnish {
namespace {

/// Its list holds mappings of keys that change together.
constexpr std::string_view kTogether = "_";

using Overrides = std::vector<Override>;

Override override_of(const Setting& member, const Setting& value) {
  for (const std::string_view key : {"output_dir", "resume_from_checkpoint", "auto_resume_from_checkpoints"}) {
    if (member.key == key) member.reject("is set by the sweep, which gives each run a folder of its own; remove it");
  }
  if (value.is_unset()) return {member.key, ""};
  return {member.key, value.form == Setting::Form::Scalar ? value.scalar : value.json().dump()};
}

/// What one key of the file may contribute.
std::vector<Overrides> choices_of(const Setting& member) {
  if (member.form != Setting::Form::List || member.children.empty())
    member.reject("must be a list of the values to try; write it as in `lora_r: [8, 16]`");
  std::vector<Overrides> choices;
  for (const Setting& item : member.children) {
    Overrides& choice = choices.emplace_back();
    if (member.key != kTogether) {
      choice.push_back(override_of(member, item));
      continue;
    }
    for (const Setting& inner : item.members()) choice.push_back(override_of(inner, inner));
  }
  return choices;
}

std::string short_hash(const std::string& text) { return hash_of(text).substr(0, 8); }

std::string plain_or_hashed(const std::string& text) {
  constexpr size_t kLongest = 40;
  const bool is_plain = std::ranges::all_of(text, [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("._+-").find(static_cast<char>(c)) != std::string_view::npos;
  });
  return is_plain && text.size() <= kLongest ? text : short_hash(text);
}

std::string name_of(const Overrides& overrides) {
  constexpr size_t kLongest = 160;
  std::set<std::string> parts;  // In order, so that the file's does not matter.
  for (const auto& [key, value] : overrides)
    parts.insert(fmt::format("{}={}", plain_or_hashed(key), value.empty() ? "null" : plain_or_hashed(value)));
  const std::string name = parts.empty() ? "config=unchanged" : fmt::format("{}", fmt::join(parts, ","));
  return name.size() <= kLongest ? name : name.substr(0, kLongest) + '~' + short_hash(name);
}

}  // namespace

std::vector<Combination> combinations_of(const Setting& sweep) {
  if (sweep.form != Setting::Form::Mapping || sweep.children.empty())
    refuse("{}: a sweep is a mapping of keys to lists of values; write it as in `lora_r: [8, 16]`", sweep.place);
  std::vector<Combination> all(1);
  for (const Setting& member : sweep.children) {
    const std::vector<Overrides> choices = choices_of(member);
    if (all.size() * choices.size() > kMostSweepRuns) {
      member.reject(fmt::format("brings the sweep to {} runs, but the limit is {}; try fewer values",
                                all.size() * choices.size(), kMostSweepRuns));
    }
    std::vector<Combination> longer;
    for (const Combination& start : all) {
      for (const Overrides& choice : choices) {
        Overrides& overrides = longer.emplace_back(start).overrides;
        overrides.insert(overrides.end(), choice.begin(), choice.end());
      }
    }
    all = std::move(longer);
  }
  std::set<std::string> names;
  for (Combination& one : all) {
    one.name = name_of(one.overrides);
    if (!names.insert(one.name).second) refuse("{}: has the run {} twice; remove one value", sweep.place, one.name);
  }
  return all;
}

}  // namespace burnish
