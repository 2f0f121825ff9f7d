// What all formats of preference data share. Each answer becomes a sequence of its own, behind its prompt, which is
// masked.
#pragma once

#include <functional>
#include <string>

#include "data/row_encoder.h"

namespace burnish {

/// Refuses a column that is missing.
JsonField answer_in(const JsonField& row, const std::string& column);

/// A pair, or one answer by its label. `encode(is_rejected_column)` gives one answer with its prompt.
EncodedRow encode_answers(const JsonField& row, const AnswerColumns& answers,
                          const std::function<EncodedRow(bool)>& encode);

}  // namespace burnish
