#include "nn/context.h"

#include "core/arithmetic.h"

namespace burnish {

op::RmsNorm BuildContext::add_norm(Site site, int64_t width) const {
  const Tensor gain = arena.push(DType::F32, 1, width);
  parameters.add_frozen(site, Role::Weight, gain);
  return {.gain = gain, .gain_offset = model.decoder.norm_gain_offset, .epsilon = model.decoder.norm_epsilon};
}

Activations Pass::push(int64_t columns, int64_t spare_columns) const {
  const Tensor whole = push(widened_columns(columns, spare_columns));
  return {whole.slice_columns(0, columns), whole.slice_columns(columns, spare_columns)};
}

Pass Pass::slice(int64_t first, int64_t count) const {
  const Tensor keys = batch.token_keys ? batch.token_keys.slice_columns(first, count) : Tensor{};
  return {device,
          {.tokens = batch.tokens.slice_columns(first, count), .token_keys = keys},
          dtype,
          {dropout.probability, keys}};
}

int64_t widened_columns(int64_t columns, int64_t spare_columns) { return round_up(columns + spare_columns, 64); }

}  // namespace burnish
