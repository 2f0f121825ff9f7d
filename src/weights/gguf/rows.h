// Tensors of a GGUF file that are made from stored ones, a few megabytes at a time.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "weights/gguf/gguf_file.h"

namespace burnish::gguf {

struct Encoder {
  Type type = Type::BF16;  ///< Of the matrices.
  int threads = 1;
};

/// A matrix picked out of a stored tensor: value (i, j) is scale * (offset + stored[start(i) + j * stride]).
struct Rows {
  const StoredTensor* stored = nullptr;
  int64_t count = 0;
  int64_t columns = 0;
  std::function<int64_t(int64_t)> start;
  int64_t stride = 1;
  float offset = 0;
  float scale = 1;
};

/// All of a tensor, as it is. A vector is one row.
Rows rows_of(const StoredTensor& stored);

/// transformers rotates element i of a head with element i + head_size / 2. This puts each such pair side by side.
/// `stored` is a projection's weight, its bias, or an adapter's B.
Rows with_pairs_adjacent(const StoredTensor& stored, int64_t head_size);

/// The rows of all the parts, one part after another. Writing throws an InputError for a value that `type` cannot hold.
/// A row that is not whole blocks is stored in f16 instead.
Entry make_entry(std::string name, Shape shape, Type type, std::vector<Rows> parts, int threads);

}  // namespace burnish::gguf
