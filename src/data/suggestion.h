// What `init` makes of data that comes without a `type`.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "data/options.h"
#include "io/hub.h"

namespace burnish {

struct Suggestion {
  std::string_view rl;  ///< "dpo", "kto", or empty for supervised training.
  /// The keys that the data set's entry needs, `type` first. None if its rows are recognised as they are.
  std::vector<std::pair<std::string, std::string>> keys;
  /// The columns of plain values that `keys` leave out. If there are no keys, their names do not say which is the
  /// question and which the answer.
  std::vector<std::string> unused;
  std::pair<std::string, std::string> example;  ///< Then the two of them with the most text, in their order.
};

/// Chooses by the names of the columns in the first rows, and never by their order.
Suggestion suggest_format(const DatasetOptions& dataset, const HubSettings& hub, bool may_be_preferences,
                          bool sees_images = false);

/// False if no row has an image. It reads all the rows, but tokenises none.
bool may_have_images(const DatasetOptions& dataset, const HubSettings& hub);

}  // namespace burnish
