#pragma once

#include <optional>

#include "nn/dora.h"
#include "nn/frozen_matrix.h"

namespace burnish {

/// Projections of one input, fused into one matrix, with their adapters.
class Linear {
 public:
  struct Saved {
    op::Linear linear;
    Activations unscaled;  ///< With DoRA, the product before its magnitudes and bias.
  };

  /// All of the projections have a bias, or none.
  Linear(const BuildContext& context, std::span<const Projection> projections);

  int64_t inputs() const { return shape_.inputs; }
  int64_t outputs() const { return shape_.outputs; }
  std::optional<ProductFormat> byte_format() const { return matrix_->byte_format(); }
  /// The spare columns that its input, and the gradient of its output, need.
  int64_t ranks() const { return shape_.ranks; }

  Activations push_input(const Pass& pass) const { return pass.push(shape_.inputs, ranks()); }
  Activations push_output(const Pass& pass) const { return pass.push(shape_.outputs, ranks()); }

  /// Its adapters, if a GLU could take their sums in this pass, and otherwise none.
  Adapters plain_adapters(const Pass& pass) const {
    return dora_ || pass.adapters_off || pass.dropout.probability > 0 ? Adapters{} : adapters_;
  }

  /// Whether the device would gain if `forward` took the GLU that follows.
  bool takes_glu(const Pass& pass) const;

  void finish_loading(Device& device) const { matrix_->finish_loading(device); }
  void stage_adapters(Device& device, bool starts_magnitudes) const;

  /// In generation, runs the op with this Linear's weight, bias and adapters. It does nothing, and returns false, if
  /// the pass, the matrix or the device does not suit it.
  bool run_if_fused(const Pass& pass, op::FusedLinear fused) const;

  /// Returns what backward needs. Without `output` it computes only that.
  /// With the flags, a GLU has already written the low-rank columns of `input` or `d_output`; see op::GluAdapter.
  /// `glu` is as in op::Linear, and `d_input` is optional.
  Saved forward(const Pass& pass, const Activations& input, const Tensor& output, bool has_hidden = false,
                const op::Glu& glu = {}) const;
  void backward(const Pass& pass, const Saved& saved, const Activations& d_output, const Tensor& d_input,
                bool has_d_hidden = false) const;

 private:
  /// The gradient of a weight or bias, for a range of the outputs.
  struct Trained {
    Role role;
    int64_t first_output;
    Tensor gradient;
  };

  void note_trained(const Parameter& parameter);
  void add_projection(const BuildContext& context, const Projection& projection);
  Tensor hidden_in(const Activations& activations) const;

  MatrixShape shape_;
  std::vector<op::Adapter> adapters_;
  std::unique_ptr<FrozenMatrix> matrix_;
  Tensor bias_;
  std::optional<Dora> dora_;
  std::vector<Trained> trained_;
};

}  // namespace burnish
