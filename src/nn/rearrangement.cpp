#include "nn/rearrangement.h"

#include <numeric>
#include <utility>

namespace burnish {

void Rearrangement::Sources::append(int64_t first, int64_t count, int64_t step) {
  for (int64_t i = 0; i < count; ++i) columns.push_back(static_cast<int32_t>(first + i * step));
}

Rearrangement::Rearrangement(Arena& arena, int64_t inputs, Sources sources) : columns_(std::move(sources.columns)) {
  const auto push = [&](int64_t count) { return arena.push(DType::I32, 1, count); };
  forward_ = {.starts = push(std::ssize(columns_) + 1), .sources = push(std::ssize(columns_))};
  backward_ = {.starts = push(inputs + 1), .sources = push(std::ssize(columns_))};
}

void Rearrangement::upload(Device& device) const {
  Backend& backend = device.backend();
  std::vector<int32_t> taken;
  std::vector<int32_t> taken_before = {0};
  for (const int32_t column : columns_) {
    if (column != kZero) taken.push_back(column);
    taken_before.push_back(static_cast<int32_t>(taken.size()));
  }
  backend.upload(taken_before.data(), forward_.starts);

  // Backward sums, for each column of the input, the outputs that took it. This is a counting sort.
  std::vector<int32_t> starts(backward_.starts.columns);
  for (const int32_t column : taken) ++starts[column];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<int32_t> takers(columns_.size());
  for (auto output = static_cast<int32_t>(columns_.size()) - 1; output >= 0; --output) {
    if (columns_[output] != kZero) takers[--starts[columns_[output]]] = output;
  }
  taken.resize(columns_.size());
  backend.upload(taken.data(), forward_.sources);
  backend.upload(starts.data(), backward_.starts);
  backend.upload(takers.data(), backward_.sources);
}

Tensor Rearrangement::forward(Device& device, const Tensor& input) const {
  const Tensor output = device.arena().push(input.dtype, input.rows, std::ssize(columns_));
  device.run(op::Rearrange{input, forward_.starts, forward_.sources, output});
  return output;
}

void Rearrangement::backward(Device& device, const Tensor& d_output, const Tensor& d_input) const {
  device.run(op::Rearrange{d_output, backward_.starts, backward_.sources, d_input});
}

}  // namespace burnish
