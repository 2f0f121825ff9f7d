// Tokens that a model was never trained on. A frozen row of one can be neither read nor predicted.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "io/safetensors.h"

namespace burnish {

/// Those of `tokens` whose row is all zero, in an embedding or head of [vocabulary, width].
std::vector<int32_t> zero_rows(const StoredTensor& matrix, std::span<const int32_t> tokens);

/// Those whose row lies within 5% of another token's. Unused rows get the same updates and end up alike, so the model
/// cannot tell them apart. Reserved tokens stand together, or at the vocabulary's end, and only there are twins sought.
std::vector<int32_t> rows_with_twins(const StoredTensor& matrix, std::span<const int32_t> tokens);

}  // namespace burnish
