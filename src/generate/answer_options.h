#pragma once

#include "burnish/generation.h"

namespace burnish {

/// Throws an InputError for a value that is out of range.
void check_answer_options(const AnswerOptions& options);
/// The same for the number of answers at once, where 0 leaves the choice.
void check_batch_size(int64_t size);

}  // namespace burnish
