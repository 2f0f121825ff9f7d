#pragma once

#include <algorithm>
#include <span>

#include "core/error.h"
#include "core/tensor.h"

namespace burnish::cpu {

/// Hands out part of a workspace as contiguous fp32 matrices. A copy starts again where the original stands.
class Scratch {
 public:
  explicit Scratch(std::span<float> memory) : memory_(memory) {}

  /// Each thread's equal share of what is left.
  Scratch share(int thread, int threads) const {
    const size_t size = memory_.size() / threads;
    return Scratch(memory_.subspan(thread * size, size));
  }

  Tensor take(int64_t rows, int64_t columns) {
    if (rows * columns > std::ssize(memory_)) fail("a cpu kernel asked for too small a workspace; please report this");
    const Tensor matrix{memory_.data(), DType::F32, rows, columns, columns};
    memory_ = memory_.subspan(rows * columns);
    return matrix;
  }

  Tensor take_filled(int64_t rows, int64_t columns, float value = 0) {
    const Tensor matrix = take(rows, columns);
    std::fill_n(matrix.row<float>(), matrix.size(), value);
    return matrix;
  }

 private:
  std::span<float> memory_;
};

}  // namespace burnish::cpu
