#include "check/mismatch.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include <fmt/core.h>

#include "ops/int8.h"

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

bool is_int8(const Op& op, const Tensor& result) {
  const auto rows_of = [](const auto& typed) -> op::ByteRows {
    if constexpr (requires { typed.encoded; }) {
      return typed.encoded;
    } else if constexpr (requires { typed.output.codes; }) {
      return typed.output;
    } else {
      return {};
    }
  };
  const op::ByteRows rows = std::visit(rows_of, op);
  return rows.format == ProductFormat::Int8 && rows.codes == result;
}

void put_in_order(std::span<float> bytes) {
  for (float& value : bytes) value = from_int8(static_cast<uint8_t>(value)) + 128;
}

}  // namespace burnish
