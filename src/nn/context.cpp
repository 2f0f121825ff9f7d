#include "nn/context.h"

#include "core/arithmetic.h"

namespace burnish {

Tensor BuildContext::add_base(Site site, Role role, const Tensor& working) const {
  if (model.trained.contains({site, role}))
    return parameters.add_trainable(site, role, working.rows, working.columns, working).gradient;
  parameters.add_frozen(site, role, working);
  return {};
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
          {dropout.probability, keys},
          adapters_off};
}

int64_t widened_columns(int64_t columns, int64_t spare_columns) { return round_up(columns + spare_columns, 64); }

}  // namespace burnish
