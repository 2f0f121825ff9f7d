#pragma once

#include <functional>
#include <variant>

#include "nn/delta_net.h"
#include "nn/gated_attention.h"
#include "nn/glu.h"
#include "nn/latent_attention.h"
#include "nn/linear.h"
#include "nn/per_layer_embedding.h"

namespace burnish {

/// Every branch but the experts': contract(core(expand(input))). A core has a `Saved`, a `forward` and a `backward`
/// like Attention's, and may have an `add_state` and a `finish_loading`.
class DenseBranch {
  template <typename... Cores>
  struct AnyOf {
    using Core = std::variant<Cores...>;
    using Saved = std::variant<typename Cores::Saved...>;
  };
  using Cores = AnyOf<Attention, GatedAttention, LatentAttention, DeltaNet, GatedConvolution, Glu, PerLayerGate>;

 public:
  struct Saved {
    Linear::Saved expand;
    Activations expanded;
    Cores::Saved core;
    Linear::Saved contract;
  };

  DenseBranch(const BuildContext& context, int layer, const AttentionSpec& spec);
  DenseBranch(const BuildContext& context, int layer, const DeltaNetSpec& spec);
  DenseBranch(const BuildContext& context, int layer, const ConvolutionSpec& spec);
  DenseBranch(const BuildContext& context, int layer, const MlpSpec& spec);
  DenseBranch(const BuildContext& context, int layer, const PerLayerInputSpec& spec);

  /// The spare columns that the gradient of its output needs.
  int64_t output_ranks() const { return contract_.ranks(); }
  /// The format in which it would also take that gradient, if any.
  std::optional<ProductFormat> output_format() const { return contract_.byte_format(); }
  bool is_token_wise() const { return is_mlp() || std::holds_alternative<PerLayerGate>(core_); }

  /// Declares what generation must keep between passes.
  void add_state(const StateContext& context) const;
  /// Pushes the side tensors that it writes.
  void add_sides(const Pass& pass, bool has_backward, SideTensors& sides) const;
  void finish_loading(Device& device) const;
  void stage_adapters(Device& device, bool starts_magnitudes) const;

  /// `norm` makes the input, and lacks only the places for it. Without `output` it computes only what backward needs.
  Saved forward(const Pass& pass, op::AddNorm norm, const Tensor& output) const;

  /// Returns the input's gradient: `d_input`, which may be `d_output`, or else a new tensor. It spoils `saved`.
  Tensor backward(const Pass& pass, const Saved& saved, const Activations& d_output, Tensor d_input) const;
  /// The same, where only the parameters' gradients are wanted.
  void add_gradients(const Pass& pass, const Saved& saved, const Activations& d_output) const;

 private:
  using Core = Cores::Core;

  /// The last projection contracts. The `inner` ones before it are the core's own, and the rest expand.
  DenseBranch(const BuildContext& context, std::span<const Projection> projections, size_t inner,
              const std::function<Core(std::span<const Projection>)>& make_core);

  bool is_mlp() const { return std::holds_alternative<Glu>(core_); }

  /// Whether the core's rows are not those of the projections; see SharedRows.
  bool spreads(const Pass& pass) const { return pass.batch.shared && !is_token_wise(); }
  /// As `forward`, up to the core's input, which it leaves in `expanded`.
  Linear::Saved expand(const Pass& pass, op::AddNorm norm, Activations input, const Tensor& expanded,
                       const op::Glu& glu = {}) const;
  Saved forward_spread(const Pass& pass, const op::AddNorm& norm, const Tensor& output) const;
  Saved forward_mlp(const Pass& pass, const Glu& glu, const op::AddNorm& norm, const Tensor& output) const;
  /// Backward down to the core's input. It returns that one's gradient.
  Activations backward_to_core(const Pass& pass, const Saved& saved, const Activations& d_output) const;
  /// For any core but an MLP's.
  void core_backward(const Pass& pass, const Saved& saved, const Tensor& d_mixed, const Tensor& d_expanded) const;

  /// The adapters whose sums an MLP's GLU takes in this pass: all three, or none.
  /// `hidden` is the expansion's, and `mixed` the GLU's output or, in backward, the gradient of the branch's.
  Glu::Neighbours glu_adapters(const Pass& pass, const Tensor& hidden, const Activations& expanded,
                               const Activations& mixed) const;

  Linear expand_;
  Core core_;
  Linear contract_;
};

}  // namespace burnish
