// The numbers that a stored tensor stands for, whether it holds them as they are or as codes in FP8.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "io/safetensors.h"

namespace burnish {

/// fp32, fp16, bf16, or FP8 with its scales.
bool is_floating(const StoredTensor& tensor);

/// These take such a tensor, and count its values in the order in which they lie.
int64_t count_of(const StoredTensor& tensor);
void read_values(const StoredTensor& tensor, int64_t first, std::span<float> values);

/// What multiplies one code of a tensor in FP8.
float scale_of(const StoredTensor& tensor, int64_t index);

/// By code.
const std::array<float, 256>& e4m3_values();

}  // namespace burnish
