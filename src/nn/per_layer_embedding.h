#pragma once

#include "nn/linear.h"
#include "nn/norm.h"
#include "nn/scale.h"

namespace burnish {

/// Gives each token a vector of P values for each layer, from a table and from its embedding x of D values:
///   p = (sqrt(P) * table[token] + norm(projection(x) / sqrt(D))) / sqrt(2)
/// They are one side tensor, layer by layer, and backward turns it into its own gradient.
class PerLayerEmbedding {
 public:
  struct Saved {
    Linear::Saved projection;
    op::HeadNorm norm;
  };

  static constexpr Site kSide{.path = paths::kPerLayerTable};

  /// The table takes its room from `table_arena`.
  PerLayerEmbedding(Device& device, const BuildContext& context, Arena& table_arena);

  void finish_loading(Device& device) const { projection_.finish_loading(device); }
  void stage_adapters(Device& device, bool starts_magnitudes) const {
    projection_.stage_adapters(device, starts_magnitudes);
  }

  /// Adds its side tensor. Unless `has_backward`, it leaves nothing else on the arena.
  Saved forward(const Pass& pass, const Tensor& embeddings, bool has_backward, SideTensors& sides) const;
  /// Adds to `d_embeddings`.
  void backward(const Pass& pass, const Saved& saved, const Tensor& d_embeddings) const;

 private:
  Tensor table_;
  Tensor d_table_;
  float table_scale_;
  Linear projection_;
  Norm norm_;
  Scale root_half_;
  bool has_backward_work_;  ///< Whether anything in it, or the embedding before it, is trained.
};

/// The middle of a PerLayerInputSpec's branch.
class PerLayerGate {
 public:
  using Saved = op::Glu;

  PerLayerGate(int layer, const PerLayerInputSpec& spec) : layer_(layer), activation_(spec.activation) {}

  Saved forward(const Pass& pass, const Tensor& gate, const Tensor& output) const {
    const Tensor all = pass.side(PerLayerEmbedding::kSide).values;
    const op::Glu glu{gate, all.slice_columns(layer_ * gate.columns, gate.columns), activation_, output};
    pass.device.run(glu);
    return glu;
  }

  static void backward(const Pass& pass, const Saved& saved, const Tensor& d_output, const Tensor& d_gate) {
    pass.device.run(op::GluBackward{saved, d_output, d_gate, saved.up});
  }

 private:
  int layer_;
  op::Activation activation_;
};

}  // namespace burnish
