// Ops that memory bounds, for which the compiler's own vectors are enough.
#include <algorithm>
#include <array>
#include <numeric>

#include "backends/cpu/cpu_ops.h"
#include "core/arithmetic.h"
#include "core/random.h"
#include "ops/adamw_update.h"
#include "ops/moment_codes.h"
#include "ops/quantized.h"

namespace burnish::cpu {
namespace {

constexpr int64_t kRun = int64_t{1} << 17;

double sum_of(const float* values, int64_t count, bool squares) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += double{values[i]} * (squares ? values[i] : 1);
  return sum;
}

void update_coded_block(const op::AdamW& op, const AdamWUpdate& update, int64_t block) {
  const int64_t first = block * kMomentBlock;
  const int64_t count = std::min<int64_t>(kMomentBlock, op.values.columns - first);
  uint8_t* mean_codes = op.mean.row<uint8_t>() + first;
  uint8_t* variance_codes = op.variance.row<uint8_t>() + first;
  float& mean_scale = op.mean_scales.row<float>()[block];
  float& variance_scale = op.variance_scales.row<float>()[block];
  std::array<float, kMomentBlock> mean{};
  std::array<float, kMomentBlock> variance{};
  for (int64_t i = 0; i < count; ++i) {
    mean[i] = decode_mean(mean_codes[i], mean_scale);
    variance[i] = decode_variance(variance_codes[i], variance_scale);
    update(op.values.row<float>()[first + i], op.gradients.row<float>()[first + i], mean[i], variance[i]);
  }
  mean_scale = std::max(std::ranges::max(mean), -std::ranges::min(mean));
  variance_scale = std::ranges::max(variance);
  for (int64_t i = 0; i < count; ++i) {
    const MomentEncoder encoder(op.step, first + i);
    mean_codes[i] = encoder.mean(mean[i], mean_scale);
    variance_codes[i] = encoder.variance(variance[i], variance_scale);
  }
}

}  // namespace

void run(const op::Zero& op, const Resources& resources) {
  const auto zero = [&](int64_t row, int64_t first, int64_t end) {
    auto* bytes = static_cast<std::byte*>(op.target.address(row));
    std::fill(bytes + first, bytes + end, std::byte{0});
  };
  if (op.target.is_contiguous())
    return resources.team.for_runs(op.target.bytes(), kRun, [&](int64_t first, int64_t end) { zero(0, first, end); });
  resources.team.for_rows(op.target, [&](int64_t row) { zero(row, 0, op.target.slice_rows(row, 1).bytes()); });
}

void run(const op::Copy& op, const Resources& resources) {
  resources.team.for_rows(op.target, [&](int64_t row) {
    std::copy_n(op.source.row<float>(row), op.source.columns, op.target.row<float>(row));
  });
}

void run(const op::Add& op, const Resources& resources) {
  resources.team.for_rows(op.target, [&](int64_t row) {
    auto* target = op.target.row<float>(row);
    std::transform(target, target + op.target.columns, op.source.row<float>(row), target, std::plus());
  });
}

void run(const op::Rearrange& op, const Resources& resources) {
  const int32_t* starts = op.starts.row<int32_t>();
  const int32_t* sources = op.sources.row<int32_t>();
  resources.team.for_rows(op.output, [&](int64_t row) {
    const float* input = op.input.row<float>(row);
    for (int64_t j = 0; j < op.output.columns; ++j) {
      float sum = 0;
      for (int32_t i = starts[j]; i < starts[j + 1]; ++i) sum += input[sources[i]];
      op.output.row<float>(row)[j] = sum;
    }
  });
}

void run(const op::Decode& op, const Resources& resources) {
  resources.team.for_rows(op.output, [&](int64_t row) {
    auto* output = op.output.row<float>(row);
    const int64_t end = (row + 1) * op.output.columns;
    for (int64_t index = row * op.output.columns; index < end;) {  // Blocks run across the ends of rows.
      const int64_t block = index / op.format.block_size;
      const float scale = decoded_scale(op, block);
      for (const int64_t stop = std::min(end, (block + 1) * op.format.block_size); index < stop; ++index)
        *output++ = code_value(op, index) * scale;
    }
  });
}

void run(const op::FillRandom& op, const Resources& resources) {
  const int64_t columns = op.target.columns;
  resources.team.for_rows(op.target, [&](int64_t row) {
    auto* target = op.target.row<float>(row);
    for (int64_t i = 0; i < columns; ++i) target[i] = op.mean + op.deviation * random_bell(op.key, row * columns + i);
  });
}

void run(const op::GatherRows& op, const Resources& resources) {
  const int64_t columns = op.output.columns;
  resources.team.for_rows(op.output, [&](int64_t row) {
    auto* output = op.output.row<float>(row);
    const float scale = op.scale * (op.scales ? op.scales.row<float>()[row] : 1);
    const auto start = [&](int64_t of) { return op.starts ? op.starts.row<int32_t>()[of] : of; };
    std::fill_n(output, columns, 0.0F);
    for (int64_t j = start(row); j < start(row + 1); ++j) {
      const int32_t index = op.indices.row<int32_t>()[j];
      if (index < 0) continue;
      const auto* source = op.source.row<float>(index);
      for (int64_t column = 0; column < columns; ++column) output[column] += scale * source[column];
    }
  });
}

void run(const op::Sum& op, const Resources& resources) {
  constexpr int64_t kLeastPart = 32768;
  std::array<double, 256> parts{};
  const int64_t size = op.input.size();
  const int64_t part_size = std::max(kLeastPart, ceil_div(size, std::ssize(parts)));
  resources.team.for_each(ceil_div(size, part_size), [&](int64_t part, int /*thread*/) {
    const int64_t end = std::min(size, (part + 1) * part_size);
    for (int64_t index = part * part_size; index < end;) {
      const int64_t column = index % op.input.columns;
      const int64_t count = std::min(end - index, op.input.columns - column);
      parts[part] += sum_of(op.input.row<float>(index / op.input.columns) + column, count, op.squares);
      index += count;
    }
  });
  float& total = *op.total.row<float>();
  total = static_cast<float>(std::accumulate(parts.begin(), parts.end(), double{total}));
}

void run(const op::AdamW& op, const Resources& resources) {
  resources.team.for_runs(op.values.columns, kRun, [&](int64_t first, int64_t end) {
    const AdamWUpdate update(op);
    if (op.mean_scales) {
      for (int64_t i = first; i < end; i += kMomentBlock) update_coded_block(op, update, i / kMomentBlock);
      return;
    }
    auto* values = op.values.row<float>();
    const auto* gradients = op.gradients.row<float>();
    auto* mean = op.mean.row<float>();
    auto* variance = op.variance.row<float>();
#pragma omp simd
    for (int64_t i = first; i < end; ++i) update(values[i], gradients[i], mean[i], variance[i]);
  });
}

}  // namespace burnish::cpu
