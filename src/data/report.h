// What `preprocess` says about the data, beyond the audit.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "data/dataset.h"
#include "data/step_planner.h"
#include "text/tokenizer.h"

namespace burnish {

/// A line each on lengths, any images, duplicates, evaluation samples that are also trained on, packing or preferences,
/// and stop tokens; no final newline. `stop_tokens` are those at which the model's generation ends.
std::string report_on(const DatasetSplit& data, const BatchOptions& batch, const Tokenizer& tokenizer,
                      std::span<const int32_t> stop_tokens);

}  // namespace burnish
