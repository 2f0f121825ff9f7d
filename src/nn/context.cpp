#include "nn/context.h"

#include "core/arithmetic.h"

namespace burnish {

Tensor BuildContext::add_base(Site site, Role role, const Tensor& working) const {
  if (model.trained.contains({site, role}))
    return parameters.add_trainable(site, role, working.rows, working.columns, working).gradient;
  parameters.add_frozen(site, role, working);
  return {};
}

Vector BuildContext::add_vector(Site site, int64_t size, Role role) const {
  if (!site.path) return {};
  const Tensor values = arena.push(DType::F32, 1, size);
  return {values, add_base(site, role, values)};
}

Tensor BuildContext::add_frozen(Site site, Role role, DType dtype, int64_t rows, int64_t columns) const {
  const Tensor value = arena.push(dtype, rows, columns);
  parameters.add_frozen(site, role, value);
  return value;
}

op::Decode BuildContext::add_codes(Site site, const op::Quantization& format, int64_t values) const {
  const auto add = [&](Role role, DType dtype, int64_t count) { return add_frozen(site, role, dtype, 1, count); };
  const int64_t blocks = ceil_div(values, format.block_size);
  op::Decode decode{.format = format,
                    .codes = add(Role::Codes, DType::U8, ceil_div(values * format.bits, 8)),
                    .code_values = add(Role::CodeValues, DType::F32, 1 << format.bits),
                    .scales = add(Role::Scales, format.nested ? DType::U8 : DType::F32, blocks)};
  if (format.nested) {
    decode.scale_values = add(Role::ScaleValues, DType::F32, 256);
    decode.scale_scales = add(Role::ScaleScales, DType::F32, ceil_div(blocks, op::kScalesPerNest));
    decode.scale_offset = add(Role::ScaleOffset, DType::F32, 1);
  }
  return decode;
}

void StateContext::add_recurrent(Site site, int64_t values) const {
  state.recurrent[site] = arena.push(DType::F32, slots, values);
}

Activations Pass::push(int64_t columns, int64_t spare_columns) const {
  const Tensor whole = push(widened_columns(columns, spare_columns));
  return {whole.slice_columns(0, columns), whole.slice_columns(columns, spare_columns)};
}

Tensor Pass::push_contiguous(DType type, int64_t rows, int64_t columns) const {
  return device.arena().push(type, 1, rows * columns).reshape(rows, columns);
}

SideTensor Pass::side(Site site) const {
  const auto own_rows = [&](const Tensor& all) {
    return all ? all.slice_rows(first_token, batch.tokens.columns) : all;
  };
  return {own_rows(sides->at(site).values), own_rows(sides->at(site).gradient)};
}

op::Carry Pass::carry(Site site) const {
  return state != nullptr ? op::Carry{state->recurrent.at(site), batch.slots, batch.earlier} : op::Carry{};
}

bool Pass::run_if_supported(const op::FusedLinear& fused) const {
  if (state == nullptr || dtype != DType::BF16 || fused.output.rows > op::kMostFusedTokens ||
      !device.backend().unsupported_reason(fused).empty()) {
    return false;
  }
  device.run(fused);
  return true;
}

Pass Pass::slice(int64_t first, int64_t count) const {
  const Tensor keys = batch.token_keys ? batch.token_keys.slice_columns(first, count) : Tensor{};
  return {.device = device,
          .batch = {.tokens = batch.tokens.slice_columns(first, count), .token_keys = keys},
          .dtype = dtype,
          .dropout = {dropout.probability, keys},
          .adapters_off = adapters_off,
          .sides = sides,
          .first_token = first_token + first};
}

Pass Pass::with_whole_sequences() const {
  Pass whole = *this;
  if (batch.shared) whole.batch.tokens = batch.shared.sources();  // Mixers read only their number.
  return whole;
}

op::ByteRows push_bytes(Arena& arena, ProductFormat format, int64_t rows, int64_t columns) {
  return {arena.push(DType::U8, rows, columns), arena.push(DType::F32, 1, rows), format};
}

int64_t widened_columns(int64_t columns, int64_t spare_columns) { return round_up(columns + spare_columns, 64); }

}  // namespace burnish
