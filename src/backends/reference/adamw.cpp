#include <algorithm>
#include <cmath>

#include "backends/reference/reference_ops.h"
#include "ops/moment_codes.h"

namespace burnish::reference {
namespace {

Row get_moment(const Tensor& moment, const Tensor& scales, float (*decode)(uint8_t, float)) {
  if (!scales) return get(moment);
  Row row(moment.columns);
  for (size_t i = 0; i < row.size(); ++i)
    row[i] = decode(moment.row<uint8_t>()[i], scales.row<float>()[i / kMomentBlock]);
  return row;
}

void put_rounded(Row row, const Tensor& vector, int64_t step, AdamWPart part) {
  for (int64_t i = 0; i < vector.columns && vector.dtype == DType::BF16; ++i)
    row[i] = MomentEncoder(step, i).in_bf16(static_cast<float>(row[i]), part);
  put(row, vector);
}

void put_moment(const Row& row, const Tensor& moment, const Tensor& scales, int64_t step, AdamWPart part) {
  if (!scales) return put_rounded(row, moment, step, part);
  const auto encode = part == AdamWPart::Mean ? &MomentEncoder::mean : &MomentEncoder::variance;
  Row largest(scales.columns);
  for (size_t i = 0; i < row.size(); ++i)
    largest[i / kMomentBlock] = std::max(largest[i / kMomentBlock], std::abs(row[i]));
  put(largest, scales);
  for (int64_t i = 0; i < moment.columns; ++i) {
    moment.row<uint8_t>()[i] =
        (MomentEncoder(step, i).*encode)(static_cast<float>(row[i]), scales.row<float>()[i / kMomentBlock]);
  }
}

}  // namespace

void run(const op::AdamW& op) {
  Row values = get(op.values);
  Row mean = get_moment(op.mean, op.mean_scales, decode_mean);
  Row variance = get_moment(op.variance, op.variance_scales, decode_variance);
  const Row gradients = get(op.gradients);
  const double c1 = 1 - std::pow(op.beta1, op.step);
  const double c2 = 1 - std::pow(op.beta2, op.step);
  for (size_t i = 0; i < values.size(); ++i) {
    const double g = op.gradient_scale * gradients[i];
    mean[i] = op.beta1 * mean[i] + (1 - op.beta1) * g;
    variance[i] = op.beta2 * variance[i] + (1 - op.beta2) * g * g;
    values[i] -= op.rate * (op.weight_decay * values[i] + mean[i] / c1 / (std::sqrt(variance[i] / c2) + op.epsilon));
  }
  put_rounded(values, op.values, op.step, AdamWPart::Value);
  put_moment(mean, op.mean, op.mean_scales, op.step, AdamWPart::Mean);
  put_moment(variance, op.variance, op.variance_scales, op.step, AdamWPart::Variance);
}

}  // namespace burnish::reference
