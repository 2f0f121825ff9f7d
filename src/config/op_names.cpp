#include "config/op_names.h"

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "ops/ops.h"

namespace burnish {

std::vector<std::string> read_op_names(const Setting& setting) {
  if (setting.is_off()) return {};
  std::set<std::string_view> chosen;
  for (const std::string& word : setting.texts()) {
    if (word != "all" && std::ranges::find(op_names(), word) == op_names().end())
      setting.reject(
          fmt::format("has `{}`, which is no op; write `all`, or any of {}", word, fmt::join(op_names(), ", ")));
    for (const std::string_view name : op_names()) {
      if (word == "all" || name == word || forward_name(name) == word) chosen.insert(name);
    }
  }
  return {chosen.begin(), chosen.end()};
}

}  // namespace burnish
