#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "burnish/generation.h"

namespace burnish {

/// Throws an InputError for a value that is out of range.
void check_answer_options(const AnswerOptions& options);

/// The token that follows `text`. `draw` is uniform in [0, 1).
int32_t choose_token(std::vector<float> logits, std::span<const int32_t> text, const Sampling& sampling, double draw);

}  // namespace burnish
