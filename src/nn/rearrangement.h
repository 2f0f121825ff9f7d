#pragma once

#include <vector>

#include "ops/device.h"

namespace burnish {

/// Builds each row of one matrix from pieces of another's, which it may repeat.
class Rearrangement {
 public:
  /// A list of the input's columns, one for each column of the output.
  struct Sources {
    std::vector<int32_t> columns;

    void append(int64_t first, int64_t count, int64_t step = 1);
    void append_zeros(int64_t count) { columns.insert(columns.end(), count, kZero); }
  };

  Rearrangement(Arena& arena, int64_t inputs, Sources sources);

  /// Must come before the other two.
  void upload(Device& device) const;
  /// Pushes and returns the output.
  Tensor forward(Device& device, const Tensor& input) const;
  void backward(Device& device, const Tensor& d_output, const Tensor& d_input) const;

 private:
  static constexpr int32_t kZero = -1;

  std::vector<int32_t> columns_;
  op::Rearrange forward_;
  op::Rearrange backward_;
};

}  // namespace burnish
