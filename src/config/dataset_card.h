#pragma once

#include <filesystem>

#include "io/json.h"

namespace burnish {

/// The YAML at the top of a folder's README.md, where a data set from the Hub names its subsets and splits. Null if
/// there is none, or it names none.
Json read_dataset_card(const std::filesystem::path& folder);

}  // namespace burnish
