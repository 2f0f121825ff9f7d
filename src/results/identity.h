// What makes two runs the same run: all that affects the result, and no path.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "config/key_effect.h"
#include "data/dataset.h"
#include "io/json_field.h"
#include "weights/lora.h"

namespace burnish {

/// These give objects of values by config key. The key table says which keys count.
Json adapter_settings(const Lora& lora);
Json training_settings(const RunFacts& run, const Lora& lora);
/// A hash of each setting that shapes the samples. They explain a change of the data, and are no change by themselves.
Json data_settings(const RunConfig& config);

/// `settings` with their keys in the order that a checkpoint has them. Runs are compared as they are written, and
/// another release may have had another order.
Json in_order_of(const JsonField& earlier, const Json& settings);

/// Counts, and a hash of every id, label and image.
Json data_fingerprint(const DatasetSplit& data);

/// A hash of config.json and of each tensor's name, shape and first and last bytes, so that it takes no time.
std::string model_fingerprint(const std::filesystem::path& folder);

/// A line such as "run.yml:7: `seed` was 1, and is 2" for each key that both have, with different values.
std::vector<std::string> changed_settings(const JsonField& before, const Json& now, const RunConfig& config);

}  // namespace burnish
