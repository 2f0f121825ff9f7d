#pragma once

#include "nn/attention.h"
#include "nn/linear.h"
#include "nn/rearrangement.h"

namespace burnish {

/// Expands the narrow vectors of a LatentSpec to ordinary queries, keys and values, and attends with those.
class LatentAttention {
 public:
  struct Saved {
    Tensor narrow;  ///< The queries' vector, the keys' and values', and the keys' rotated part.
    Linear::Saved query;
    Linear::Saved key;
    Attention::Saved attention;
  };

  /// The projections are those of `query_up` and `key_up`.
  LatentAttention(const BuildContext& context, int layer, const AttentionSpec& spec, const LatentSpec& latent,
                  std::span<const Projection> projections);

  void add_state(const StateContext& context) const { attention_.add_state(context); }
  void finish_loading(Device& device) const;
  void stage_adapters(Device& device, bool starts_magnitudes) const;

  Saved forward(const Pass& pass, const Tensor& narrow, const Tensor& output) const;
  void backward(const Pass& pass, const Saved& saved, const Tensor& d_output, const Tensor& d_narrow) const;

 private:
  /// up(norm(x)), from some columns of the narrow matrix to some of the wide one.
  struct Expansion {
    int64_t first_input;
    int64_t first_output;
    Norm norm;
    Linear up;

    Expansion(const BuildContext& context, Site norm_site, float epsilon, const Projection& projection,
              int64_t inputs_before, int64_t outputs_before);

    Linear::Saved forward(const Pass& pass, const Tensor& narrow, const Tensor& wide) const;
    void backward(const Pass& pass, const Linear::Saved& saved, const Tensor& narrow, const Tensor& d_wide,
                  const Tensor& d_narrow) const;
  };

  Tensor rotated_key_in(const Tensor& matrix) const {
    return matrix.slice_columns(matrix.columns - rotated_, rotated_);
  }

  int64_t rotated_;
  int64_t wide_columns_;  ///< Of the two expansions' outputs and the keys' rotated part, side by side.
  Expansion query_;
  Expansion key_;
  Rearrangement to_heads_;  ///< From those to queries, keys and values whose heads start with the part that turns.
  Attention attention_;
};

}  // namespace burnish
