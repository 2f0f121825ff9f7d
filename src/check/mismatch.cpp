#include "check/mismatch.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include <fmt/core.h>

namespace burnish {
namespace {

double rms(std::span<const float> values) {
  double squares = 0;
  for (const float value : values) squares += double{value} * value;
  return std::sqrt(squares / std::max<size_t>(1, values.size()));
}

}  // namespace

std::string describe_mismatch(std::span<const float> actual, std::span<const float> expected, int64_t columns,
                              double tolerance) {
  const double whole_size = rms(expected);
  std::vector<float> errors(actual.size());
  double size = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (i % columns == 0) size = std::max(whole_size, rms({&expected[i], static_cast<size_t>(columns)}));
    errors[i] = actual[i] - expected[i];
    if (std::isnan(errors[i]) || std::abs(errors[i]) > 5 * tolerance * (size + std::abs(expected[i]))) {
      return fmt::format("[{}, {}] is {}, not {}", i / columns, i % columns, actual[i], expected[i]);
    }
  }
  if (rms(errors) > tolerance * whole_size) return fmt::format("the relative error is {}", rms(errors) / whole_size);
  return {};
}

void unwrap_bytes(std::span<float> actual, std::span<const float> expected) {
  for (size_t i = 0; i < actual.size(); ++i) actual[i] = expected[i] + std::remainder(actual[i] - expected[i], 256.0F);
}

}  // namespace burnish
