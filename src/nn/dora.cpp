#include "nn/dora.h"

#include <algorithm>

namespace burnish {
namespace {

Tensor outputs_of(const op::Adapter& adapter, const Tensor& matrix) {
  return matrix.slice_columns(adapter.first_output, adapter.outputs());
}

}  // namespace

Dora::Dora(const BuildContext& context, const MatrixShape& shape)
    : norms_(context.arena.push(DType::F32, 1, shape.outputs)),
      scales_(context.arena.push(DType::F32, 1, shape.outputs)) {
  for (const auto& [site, first, outputs] : shape.projections) {
    if (std::ranges::count(context.model.adapters, site, &AdapterSpec::site) > 0)
      magnitudes_.push_back(context.parameters.add_trainable(site, Role::Magnitudes, 1, outputs));
  }
}

void Dora::stage(Device& device, const FrozenMatrix& matrix, Adapters adapters, bool starts) const {
  const Arena::Scope scope(device.arena());
  const JoinedMatrix joined = matrix.joined(device, adapters);
  device.run(op::FillRandom{.target = scales_, .mean = 1, .deviation = 0});
  for (size_t i = 0; i < adapters.size(); ++i) {
    const op::Adapter& adapter = adapters[i];
    const Arena::Scope adapter_scope(device.arena());
    const Tensor weight = joined.weight.slice_rows(adapter.first_output, adapter.outputs());
    const Tensor update = device.arena().push(weight.dtype, weight.rows, weight.columns);
    const Tensor a = joined.a.slice_rows(adapter.first_rank, adapter.padded_rank());
    const Tensor b = joined.b.slice_rows(adapter.first_output, weight.rows).slice_columns(adapter.first_rank, a.rows);
    // This is the op whose product has no transpose: update = b a.
    device.run(op::LinearBackward{.forward = {.input = update, .weight = a}, .d_output = b, .d_input = update});
    const Tensor& magnitudes = magnitudes_[i].value;
    if (starts) device.run(op::RowNorms{weight, update, adapter.scale, magnitudes});
    device.run(op::RowNorms{weight, update, adapter.scale, outputs_of(adapter, norms_), magnitudes,
                            outputs_of(adapter, scales_)});
  }
}

void Dora::backward(Device& device, Adapters adapters, const Tensor& unscaled, const Tensor& d_output) const {
  for (size_t i = 0; i < adapters.size(); ++i) {
    device.run(op::SumRows{.values = outputs_of(adapters[i], d_output),
                           .normed = outputs_of(adapters[i], unscaled),
                           .total = magnitudes_[i].gradient,
                           .norms = outputs_of(adapters[i], norms_)});
  }
  device.run(op::ScaleColumns{.input = d_output, .scales = scales_, .output = unscaled});
}

}  // namespace burnish
