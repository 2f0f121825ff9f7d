#include "nn/dense_branch.h"

namespace burnish {
namespace {

/// A Linear in bytes never has DoRA, and so pushes nothing that must outlast its input's codes.
void with_codes(std::optional<ProductFormat> format, Arena& arena, Activations& activations, const auto& work) {
  if (!format) return work();
  const Arena::Scope scope(arena);
  activations.encoded = push_bytes(arena, *format, activations.values.rows, activations.values.columns);
  work();
}

}  // namespace

// Checkpoints store the optimizer's state in the order in which the parts are built.
DenseBranch::DenseBranch(const BuildContext& context, std::span<const Projection> projections, size_t inner,
                         const std::function<Core(std::span<const Projection>)>& make_core)
    : expand_(context, projections.first(projections.size() - inner - 1)),
      core_(make_core(projections.last(inner + 1).first(inner))),
      contract_(context, projections.last(1)) {}

DenseBranch::DenseBranch(const BuildContext& context, int layer, const AttentionSpec& spec)
    : DenseBranch(context, spec.projections(layer, context.model.decoder.width), spec.latent ? 2 : 0,
                  [&](std::span<const Projection> inner) -> Core {
                    if (spec.latent) return LatentAttention(context, layer, spec, *spec.latent, inner);
                    if (spec.is_gated) return GatedAttention(context, layer, spec);
                    return Attention(context, layer, spec);
                  }) {}

DenseBranch::DenseBranch(const BuildContext& context, int layer, const DeltaNetSpec& spec)
    : DenseBranch(context, spec.projections(layer, context.model.decoder.width), 0,
                  [&](auto /*inner*/) { return DeltaNet(context, layer, spec); }) {}

DenseBranch::DenseBranch(const BuildContext& context, int layer, const ConvolutionSpec& spec)
    : DenseBranch(context, spec.projections(layer, context.model.decoder.width), 0,
                  [&](auto /*inner*/) { return GatedConvolution(context, layer, spec); }) {}

DenseBranch::DenseBranch(const BuildContext& context, int layer, const MlpSpec& spec)
    : DenseBranch(context, spec.projections(layer, context.model.decoder.width), 0,
                  [&](auto /*inner*/) { return Glu(spec); }) {}

DenseBranch::DenseBranch(const BuildContext& context, int layer, const PerLayerInputSpec& spec)
    : DenseBranch(context, spec.projections(layer, context.model.decoder.width), 0,
                  [&](auto /*inner*/) { return PerLayerGate(layer, spec); }) {}

void DenseBranch::add_state(const StateContext& context) const {
  std::visit(
      [&](const auto& core) {
        if constexpr (requires { core.add_state(context); }) core.add_state(context);
      },
      core_);
}

void DenseBranch::add_sides(const Pass& pass, bool has_backward, SideTensors& sides) const {
  if (const auto* attention = std::get_if<Attention>(&core_))
    attention->add_sides(pass.with_whole_sequences(), has_backward, sides);
}

void DenseBranch::finish_loading(Device& device) const {
  expand_.finish_loading(device);
  std::visit(
      [&](const auto& core) {
        if constexpr (requires { core.finish_loading(device); }) core.finish_loading(device);
      },
      core_);
  contract_.finish_loading(device);
}

void DenseBranch::stage_adapters(Device& device, bool starts_magnitudes) const {
  expand_.stage_adapters(device, starts_magnitudes);
  if (const auto* latent = std::get_if<LatentAttention>(&core_)) latent->stage_adapters(device, starts_magnitudes);
  contract_.stage_adapters(device, starts_magnitudes);
}

Glu::Neighbours DenseBranch::glu_adapters(const Pass& pass, const Tensor& hidden, const Activations& expanded,
                                          const Activations& mixed) const {
  const Adapters gate_up = expand_.plain_adapters(pass);
  const Adapters down = contract_.plain_adapters(pass);
  if (gate_up.size() != 2 || down.empty()) return {};
  const auto with_columns = [](const op::Adapter& adapter, const Tensor& values, const Tensor& gradient) {
    return op::GluAdapter{adapter, values.slice_columns(adapter.first_rank, adapter.padded_rank()),
                          gradient.slice_columns(adapter.first_rank, adapter.padded_rank())};
  };
  const Glu::Neighbours adapters{with_columns(gate_up[0], hidden, expanded.spare),
                                 with_columns(gate_up[1], hidden, expanded.spare),
                                 with_columns(down[0], mixed.spare, mixed.spare)};
  return Glu::takes(pass, expanded.values, adapters) ? adapters : Glu::Neighbours{};
}

Linear::Saved DenseBranch::expand(const Pass& pass, op::AddNorm norm, Activations input, const Tensor& expanded,
                                  const op::Glu& glu) const {
  Linear::Saved saved;
  with_codes(expand_.byte_format(), pass.device.arena(), input, [&] {
    if (expand_.run_if_fused(pass, {.norm = norm, .output = expanded})) return;
    norm.output = input.values;
    norm.encoded = input.encoded;
    pass.device.run(norm);
    saved = expand_.forward(pass, input, expanded, false, glu);
  });
  return saved;
}

DenseBranch::Saved DenseBranch::forward_spread(const Pass& pass, const op::AddNorm& norm, const Tensor& output) const {
  Device& device = pass.device;
  const Pass whole = pass.with_whole_sequences();
  const Activations input = expand_.push_input(pass);
  Saved saved{.expanded = whole.push(expand_.outputs(), 0)};
  const Activations mixed = contract_.push_input(pass);

  const int64_t without_rows = device.arena().used();
  const Tensor rows = expand_.push_output(pass).values;
  saved.expand = expand(pass, norm, input, rows);
  pass.batch.shared.spread(device, rows, saved.expanded.values);
  if (!saved.expand.unscaled.values) device.arena().rewind(without_rows);  // DoRA keeps its product above them.

  const Tensor sequences = whole.push(contract_.inputs(), 0).values;
  std::visit([&](const auto& core) { saved.core = core.forward(whole, saved.expanded.values, sequences); }, core_);
  pass.batch.shared.pick(device, sequences, mixed.values);
  saved.contract = contract_.forward(pass, mixed, output);
  return saved;
}

DenseBranch::Saved DenseBranch::forward_mlp(const Pass& pass, const Glu& glu, const op::AddNorm& norm,
                                            const Tensor& output) const {
  const Activations input = expand_.push_input(pass);
  Saved saved{.expanded = expand_.push_output(pass)};
  Activations mixed = contract_.push_input(pass);
  if (expand_.run_if_fused(pass,
                           {.norm = norm, .gates = true, .activation = glu.activation(), .output = mixed.values})) {
    contract_.forward(pass, mixed, output);
    return {};
  }
  const op::GluAdapter down = glu_adapters(pass, input.spare, saved.expanded, mixed).down;
  const auto has_hidden = static_cast<bool>(down.hidden);
  const bool is_fused = expand_.takes_glu(pass) && !contract_.byte_format();
  saved.expand =
      expand(pass, norm, input, saved.expanded.values, is_fused ? glu.after_linear(mixed.values, down) : op::Glu{});
  saved.core = Glu::Saved{saved.expanded.values, mixed.values};
  with_codes(output ? contract_.byte_format() : std::nullopt, pass.device.arena(), mixed, [&] {
    if (!is_fused) glu.forward(pass, saved.expanded.values, mixed.values, mixed.encoded, down);
    saved.contract = contract_.forward(pass, mixed, output, has_hidden);
  });
  return saved;
}

DenseBranch::Saved DenseBranch::forward(const Pass& pass, op::AddNorm norm, const Tensor& output) const {
  if (const auto* glu = std::get_if<Glu>(&core_)) return forward_mlp(pass, *glu, norm, output);
  if (spreads(pass)) return forward_spread(pass, norm, output);
  const Activations input = expand_.push_input(pass);
  Saved saved{.expanded = expand_.push_output(pass)};
  const Activations mixed = contract_.push_input(pass);
  saved.expand = expand(pass, norm, input, saved.expanded.values);
  std::visit([&](const auto& core) { saved.core = core.forward(pass, saved.expanded.values, mixed.values); }, core_);
  saved.contract = contract_.forward(pass, mixed, output);
  return saved;
}

void DenseBranch::core_backward(const Pass& pass, const Saved& saved, const Tensor& d_mixed,
                                const Tensor& d_expanded) const {
  const bool is_spread = spreads(pass);
  const Pass own = is_spread ? pass.with_whole_sequences() : pass;
  const Tensor d_output = is_spread ? own.push(d_mixed.columns, 0).values : d_mixed;
  const Tensor d_input = is_spread ? own.push(d_expanded.columns, 0).values : d_expanded;
  if (is_spread) pass.batch.shared.pick_backward(pass.device, d_mixed, d_output);
  std::visit(
      [&]<typename Typed>(const Typed& core) {
        if constexpr (!std::is_same_v<Typed, Glu>)
          core.backward(own, std::get<typename Typed::Saved>(saved.core), d_output, d_input);
      },
      core_);
  if (is_spread) pass.batch.shared.spread_backward(pass.device, d_input, d_expanded);
}

Activations DenseBranch::backward_to_core(const Pass& pass, const Saved& saved, const Activations& d_output) const {
  const bool glu_has_adapters = saved.contract.linear.has_hidden;
  Activations d_expanded = is_mlp() ? saved.expanded : expand_.push_output(pass);
  if (const std::optional<ProductFormat> format = expand_.byte_format(); format && is_mlp()) {
    // The codes fit where the GLU's output lay, which is done with by then.
    const Tensor& mixed = saved.contract.linear.input;
    d_expanded.encoded = {{mixed.data, DType::U8, mixed.rows, 2 * mixed.columns, 2 * mixed.stride},
                          pass.device.arena().push(DType::F32, 1, mixed.rows),
                          *format};
  }
  const Arena::Scope scope(pass.device.arena());
  // A GLU that takes the adapters' sums makes its output again, so the gradient can take that one's place.
  const Tensor d_mixed = glu_has_adapters ? saved.contract.linear.input : pass.push(contract_.inputs());
  contract_.backward(pass, saved.contract, d_output, d_mixed);
  if (const auto* glu = std::get_if<Glu>(&core_)) {
    glu->backward(pass, std::get<Glu::Saved>(saved.core), d_mixed, d_expanded.encoded,
                  glu_has_adapters ? glu_adapters(pass, saved.expand.linear.hidden, saved.expanded, d_output)
                                   : Glu::Neighbours{});
  } else {
    core_backward(pass, saved, d_mixed, d_expanded.values);
  }
  return d_expanded;
}

Tensor DenseBranch::backward(const Pass& pass, const Saved& saved, const Activations& d_output, Tensor d_input) const {
  const Activations d_expanded = backward_to_core(pass, saved, d_output);
  if (!d_input) d_input = pass.push(expand_.inputs());
  expand_.backward(pass, saved.expand, d_expanded, d_input, saved.contract.linear.has_hidden);
  return d_input;
}

void DenseBranch::add_gradients(const Pass& pass, const Saved& saved, const Activations& d_output) const {
  expand_.backward(pass, saved.expand, backward_to_core(pass, saved, d_output), {}, saved.contract.linear.has_hidden);
}

}  // namespace burnish
