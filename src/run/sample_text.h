#pragma once

#include <string_view>
#include <vector>

#include "burnish/commands.h"
#include "config/run_config.h"
#include "data/dataset.h"
#include "text/tokenizer.h"

namespace burnish {

struct Sequence {
  std::string_view side;  ///< "chosen" or "rejected" in preference data, and otherwise empty.
  Sample sample;
};

std::vector<Sequence> sequences_of(const Sample& sample, const RunConfig& config);

/// The first `count` samples as text.
std::vector<Example> first_examples(const Dataset& samples, int64_t count, const RunConfig& config,
                                    const Tokenizer& tokenizer);

}  // namespace burnish
