#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "burnish/observer.h"

namespace burnish {

/// The metrics of docs/predict.md, over the rows that have a reference. The references alone decide which apply, so two
/// models get the same ones.
std::vector<Metric> measure_answers(std::span<const std::string> answers,
                                    std::span<const std::optional<std::string>> references);

}  // namespace burnish
