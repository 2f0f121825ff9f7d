// The facts are words with spaces between. They sort in this order, so that a full set has lost only shapes:
//
//   differs <words>                 What cannot be written again.
//   keys <level> <key>...           The keys of one tool, function, `parameters` or property, in their order.
//   reordered                       Some shape's members are not sorted.
//   shape <level> <shape> <n>...    The order of one function's properties, or of one call's arguments.
#include "text/tool_spelling.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>
#include <ranges>
#include <sstream>

#include <fmt/format.h>

namespace burnish {
namespace {

using Keys = ToolSpelling::Keys;

constexpr size_t kMostMembers = 255;

/// The order in which Ollama itself writes a property that lies inside another.
constexpr std::string_view kInnerKeys[] = {"anyOf", "type", "items", "description", "enum", "properties", "required"};

/// Keys that Ollama drops, and that a fact may name since they are nobody's own words.
constexpr std::string_view kDroppedKeys[] = {"$ref",     "$schema",  "additionalProperties",
                                             "allOf",    "const",    "default",
                                             "examples", "format",   "maximum",
                                             "minimum",  "nullable", "oneOf",
                                             "pattern",  "return",   "strict",
                                             "title"};

bool has(const auto& keys, std::string_view key) { return std::ranges::find(keys, key) != std::ranges::end(keys); }

class HabitFinder {
 public:
  explicit HabitFinder(ToolHabits& habits) : habits_(habits) {}

  void read_tool(const Json& tool) {
    const Json* wrapped = tool.find("function");
    if (wrapped == nullptr) habits_.emplace("keys tool");
    if (wrapped != nullptr) read_keys("tool", usual_.of_tool, tool);
    const Json& function = wrapped != nullptr ? *wrapped : tool;
    read_keys("function", usual_.of_function, function);
    const Json* parameters = function.find("parameters");
    if (parameters == nullptr) return;
    read_keys("parameters", usual_.of_parameters, *parameters);
    if (members_of(*parameters).empty()) differs("have empty `parameters`");
    for (const auto& [key, value] : members_of(*parameters)) {
      if (key != "properties") {
        read_value(value);
        continue;
      }
      read_order("properties", function, value);
      for (const auto& [name, property] : members_of(value)) {
        read_keys("property", usual_.of_property, property);
        read_inside(property);
      }
    }
  }

  void read_call(const Json& call) {
    const Json& function = call.find("function") != nullptr ? *call.find("function") : call;
    const Json* arguments = function.find("arguments");
    if (arguments == nullptr) return;
    read_order("arguments", function, *arguments);
    for (const auto& [name, value] : members_of(*arguments)) read_value(value);
  }

 private:
  void differs(std::string_view how) { habits_.insert(fmt::format("differs {}", how)); }

  const Json::Object& members_of(const Json& json) {
    static const Json::Object none;
    const auto* members = json.get_if<Json::Object>();
    if (members == nullptr) differs("have something else where JSON Schema has an object");
    return members != nullptr ? *members : none;
  }

  /// Those that Ollama keeps.
  Keys kept_keys(const auto& known, const Json& object) {
    Keys keys;
    for (const auto& [key, value] : members_of(object)) {
      if (!has(known, key)) {
        differs(has(kDroppedKeys, key) ? fmt::format("use `{}`, which Ollama drops", key)
                                       : "use a key that Ollama drops");
      } else if (value.is_null() || value == Json("")) {
        differs(fmt::format("have an empty `{}`, which Ollama drops", key));
      } else {
        keys.emplace_back(key);
      }
    }
    return keys;
  }

  void read_keys(std::string_view level, const Keys& known, const Json& object) {
    habits_.insert(fmt::format("keys {} {}", level, fmt::join(kept_keys(known, object), " ")));
  }

  void read_order(std::string_view level, const Json& function, const Json& object) {
    const Json::Object& members = members_of(object);
    if (members.size() < 2) return;
    if (members.size() > kMostMembers) return differs(fmt::format("have more than {} parameters", kMostMembers));
    std::vector<size_t> sorted(members.size());
    std::iota(sorted.begin(), sorted.end(), 0);
    std::ranges::sort(sorted, {}, [&](size_t index) -> const std::string& { return members[index].first; });
    const Json* name = function.find("name");
    const auto* text = name != nullptr ? name->get_if<std::string>() : nullptr;
    std::string shape = std::to_string(text != nullptr ? text->size() : 0);
    std::vector<size_t> places(members.size());
    for (size_t place = 0; place < sorted.size(); ++place) {
      const std::string& key = members[sorted[place]].first;
      shape += fmt::format(",{}:", key.size());
      if (!key.empty()) shape += fmt::format("{:02x}", static_cast<unsigned char>(key.front()));
      places[sorted[place]] = place;
    }
    if (!std::ranges::is_sorted(places)) habits_.emplace("reordered");
    habits_.insert(fmt::format("shape {} {} {}", level, shape, fmt::join(places, " ")));
  }

  void read_inside(const Json& property) {
    for (const auto& [key, value] : members_of(property)) {
      const auto* list = value.get_if<Json::Array>();
      if (key == "properties") {
        for (const auto& [name, inner] : members_of(value)) read_inner(inner);
      } else if (key == "anyOf" && list != nullptr) {
        for (const Json& inner : *list) read_inner(inner);
      } else if (key == "type" && list != nullptr && list->size() == 1) {
        differs("have a list of one `type`, which Ollama unwraps");
      } else {
        read_value(value);
      }
    }
  }

  void read_inner(const Json& property) {
    const auto place = [](std::string_view key) { return std::ranges::find(kInnerKeys, key); };
    const Keys keys = kept_keys(kInnerKeys, property);
    if (!std::ranges::is_sorted(keys, {}, place)) differs("have a nested schema whose keys Ollama reorders");
    for (const std::string_view key : keys) {
      if (*property.find(key) == Json(Json::Array()))
        differs(fmt::format("have an empty `{}`, which Ollama drops", key));
    }
    read_inside(property);
  }

  /// Go holds it in maps and doubles.
  void read_value(const Json& value) {
    constexpr int64_t kLargestExact = int64_t{1} << 53;
    const auto* number = value.get_if<double>();
    const auto* whole = value.get_if<int64_t>();
    if ((number != nullptr && (*number == std::floor(*number) || std::abs(*number) < 1e-4)) ||
        (whole != nullptr && (*whole > kLargestExact || *whole < -kLargestExact))) {
      differs("have a number that Ollama writes otherwise, as it writes 5 for 5.0");
    }
    if (const auto* list = value.get_if<Json::Array>()) {
      for (const Json& item : *list) read_value(item);
    }
    if (const auto* members = value.get_if<Json::Object>()) {
      if (!std::ranges::is_sorted(*members | std::views::keys)) differs("have a nested object whose keys Ollama sorts");
      for (const auto& [key, member] : *members) read_value(member);
    }
  }

  ToolHabits& habits_;
  const ToolSpelling usual_;
};

using WordList = std::vector<std::string>;

/// The facts that have this start, without it.
std::vector<WordList> facts_about(std::string_view start, const ToolHabits& habits) {
  std::vector<WordList> facts;
  for (const std::string& habit : habits) {
    if (!habit.starts_with(fmt::format("{} ", start))) continue;
    std::istringstream words(habit.substr(start.size()));
    facts.emplace_back(std::istream_iterator<std::string>(words), std::istream_iterator<std::string>());
  }
  return facts;
}

/// Puts the keys in an order that agrees with every list. False if there is none.
bool agree_on_order(const std::vector<WordList>& lists, Keys& keys) {
  for (auto next = keys.begin(); next != keys.end(); ++next) {
    const auto is_placed = [&](const std::string& key) { return std::find(keys.begin(), next, key) != next; };
    const auto first_free = std::find_if(next, keys.end(), [&](std::string_view key) {
      return std::ranges::all_of(lists, [&](const WordList& list) {
        const auto own = std::ranges::find(list, key);
        return own == list.end() || std::all_of(list.begin(), own, is_placed);
      });
    });
    if (first_free == keys.end()) return false;
    std::rotate(next, first_free, first_free + 1);
  }
  return true;
}

/// False if one shape has two orders.
bool agree_on_orders(const std::vector<WordList>& facts, ToolSpelling::Orders& orders) {
  for (const WordList& words : facts) {
    if (words.empty() || words.size() > kMostMembers + 1) return false;
    std::vector<uint8_t> places;
    for (size_t i = 1; i < words.size(); ++i) {
      size_t place = 0;
      std::istringstream(words[i]) >> place;
      if (place + 1 >= words.size() || std::ranges::count(places, place) > 0) return false;
      places.push_back(place);
    }
    if (!orders.emplace(words.front(), std::move(places)).second) return false;
  }
  std::erase_if(orders, [](const auto& one) { return std::ranges::is_sorted(one.second); });
  return true;
}

}  // namespace

ToolHabits tool_habits_of(const Json& tools, const Json& messages) {
  ToolHabits habits;
  const auto* list = tools.get_if<Json::Array>();
  const auto* chat = messages.get_if<Json::Array>();
  if (list == nullptr || chat == nullptr) return habits;
  HabitFinder finder(habits);
  for (const Json& tool : *list) finder.read_tool(tool);
  for (size_t i = 0; i + 1 < chat->size(); ++i) {  // The last message is in no prompt.
    const Json* calls = (*chat)[i].find("tool_calls");
    if (calls == nullptr || calls->get_if<Json::Array>() == nullptr) continue;
    for (const Json& call : *calls->get_if<Json::Array>()) finder.read_call(call);
  }
  return habits;
}

Json to_json(const ToolHabits& habits) { return Json::Array(habits.begin(), habits.end()); }

ToolSpelling spelling_of(const ToolHabits& habits) {
  ToolSpelling spelling;
  spelling.is_wrapped = !habits.contains("keys tool");
  const std::vector<WordList> wrappers = facts_about("keys tool", habits);
  if (const std::vector<WordList> losses = facts_about("differs", habits); !losses.empty()) {
    spelling.loss = fmt::format("{}", fmt::join(losses.front(), " "));
  } else if ((!spelling.is_wrapped && !wrappers.empty()) || !agree_on_order(wrappers, spelling.of_tool) ||
             !agree_on_order(facts_about("keys function", habits), spelling.of_function) ||
             !agree_on_order(facts_about("keys parameters", habits), spelling.of_parameters) ||
             !agree_on_order(facts_about("keys property", habits), spelling.of_property)) {
    spelling.loss = "have keys such as `type` and `description` in several orders, and Ollama forgets which";
  } else if (!agree_on_orders(facts_about("shape properties", habits), spelling.properties) ||
             !agree_on_orders(facts_about("shape arguments", habits), spelling.arguments)) {
    spelling.loss = "have parameters or arguments of like names in several orders, and Ollama sorts them";
  } else if (habits.size() >= kMostToolHabits && habits.contains("reordered")) {
    spelling.loss = "are too many for a template to restore the order of their parameters, which Ollama sorts";
  }
  return spelling;
}

}  // namespace burnish
