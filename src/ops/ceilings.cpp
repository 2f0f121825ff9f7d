#include "ops/ceilings.h"

#include "ops/cost.h"
#include "ops/device.h"

namespace burnish {
namespace {

/// Long enough for a GPU to settle at its power limit.
constexpr double kLeastSeconds = 0.25;

double runs_per_second(Device& device, const Op& op) {
  Backend& backend = device.backend();
  device.run(op);  // The first run touches new pages and chooses a kernel.
  for (int64_t runs = 1;; runs *= 2) {
    const int64_t start = backend.mark_time();
    for (int64_t i = 0; i < runs; ++i) device.run(op);
    const double seconds = backend.seconds_between(start, backend.mark_time());
    if (seconds >= kLeastSeconds) return static_cast<double>(runs) / seconds;
  }
}

}  // namespace

Ceilings measure_ceilings(Backend& backend, DType dtype) {
  constexpr int64_t kCopySide = 8192;  // Far beyond any cache.
  const int64_t memory = backend.info().total_memory;
  const int64_t side = memory > 0 ? kCopySide / 2 : 1024;
  // The largest GPUs would copy the square so soon that its start and end count.
  const int64_t rows = memory >= int64_t{40} << 30 ? 4 * kCopySide : kCopySide;
  Device device(backend, (2 * rows + kCopySide) * kCopySide * size_of(dtype));
  const op::Copy copy{device.arena().push(dtype, rows, kCopySide), device.arena().push(dtype, rows, kCopySide)};
  device.run(op::FillRandom{copy.source});  // Zeros would draw less power, and so run faster than real values.

  const auto square = [&](const Tensor& matrix, int64_t index) {
    return matrix.reshape(matrix.size() / side, side).slice_rows(index * side, side);
  };
  const op::Linear product{
      .input = square(copy.source, 0), .weight = square(copy.source, 1), .output = square(copy.target, 0)};
  return {cost_of(product).flops * runs_per_second(device, product),
          cost_of(copy).bytes * runs_per_second(device, copy)};
}

}  // namespace burnish
