// The k-quants. A block of 256 values has groups, and each group's scale is a small integer times the block's.
#pragma once

#include <span>

namespace burnish::gguf {

/// Each takes one block, and returns the end of the bytes that it wrote.
char* encode_q4_k(std::span<const float> block, char* bytes);
char* encode_q5_k(std::span<const float> block, char* bytes);
char* encode_q6_k(std::span<const float> block, char* bytes);

}  // namespace burnish::gguf
