#include "nn/shared_rows.h"

#include <numeric>
#include <vector>

namespace burnish {

SharedRows::SharedRows(Device& device, std::span<const int32_t> sources, int64_t rows) {
  const int64_t tokens = std::ssize(sources);
  enum Row : uint8_t { Sources, Picked, Firsts, Copies, Starts, RowCount };
  const Tensor matrix = device.arena().push(DType::I32, RowCount, tokens + 1);
  std::vector<int32_t> host(RowCount * matrix.stride);
  const auto at = [&](Row row, int64_t column) -> int32_t& { return host[row * matrix.stride + column]; };

  for (const int32_t row : sources) ++at(Starts, row);  // This is a counting sort.
  std::partial_sum(&at(Starts, 0), &at(Starts, rows) + 1, &at(Starts, 0));
  for (auto token = static_cast<int32_t>(tokens) - 1; token >= 0; --token) {
    const int32_t row = at(Sources, token) = sources[token];
    at(Copies, --at(Starts, row)) = at(Firsts, row) = token;
    at(Picked, token) = -1;
  }
  for (int32_t row = 0; row < rows; ++row) at(Picked, at(Firsts, row)) = row;
  device.backend().upload(host.data(), {matrix.data, DType::I32, 1, std::ssize(host), std::ssize(host)});

  const auto view = [&](Row row, int64_t count) { return matrix.slice_rows(row, 1).slice_columns(0, count); };
  sources_ = view(Sources, tokens);
  picked_ = view(Picked, tokens);
  firsts_ = view(Firsts, rows);
  copies_ = view(Copies, tokens);
  starts_ = view(Starts, rows + 1);
}

void SharedRows::spread(Device& device, const Tensor& rows, const Tensor& sequences) const {
  device.run(op::GatherRows{.source = rows, .indices = sources_, .output = sequences});
}

void SharedRows::spread_backward(Device& device, const Tensor& d_sequences, const Tensor& d_rows) const {
  device.run(op::GatherRows{.source = d_sequences, .indices = copies_, .output = d_rows, .starts = starts_});
}

void SharedRows::pick(Device& device, const Tensor& sequences, const Tensor& rows) const {
  device.run(op::GatherRows{.source = sequences, .indices = firsts_, .output = rows});
}

void SharedRows::pick_backward(Device& device, const Tensor& d_rows, const Tensor& d_sequences) const {
  device.run(op::GatherRows{.source = d_rows, .indices = picked_, .output = d_sequences});
}

}  // namespace burnish
