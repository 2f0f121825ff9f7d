#pragma once

#include <optional>
#include <vector>

#include "nn/half_block.h"
#include "nn/head.h"
#include "nn/parameters.h"

namespace burnish {

/// A decoder-only transformer with its adapters, on one device.
class Decoder {
 public:
  struct Saved {
    struct Half {
      Tensor x;
      std::optional<HalfBlock::Saved> kept;  ///< Absent if it is to be recomputed.
      int64_t arena_used;                    ///< Before it ran.
    };
    Activations d_residual;
    std::vector<Half> halves;
    Tensor last_x;
    Tensor hidden;  ///< [tokens, width]: the result, after the final norm
  };

  /// Takes its persistent memory from the device's arena. The parameters' values are left for the caller to write.
  Decoder(Device& device, const ModelSpec& model, int64_t longest_sample);

  const Parameters& parameters() const { return parameters_; }
  const Head& head() const { return head_; }
  int64_t half_blocks() const { return std::ssize(halves_); }

  /// Must run before a forward whenever adapter values have changed.
  void stage_adapters(Device& device) const;

  /// Pushes and returns the embeddings of the batch's tokens.
  Tensor embed(const Pass& pass) const;

  /// The first `recomputed` half-blocks keep only their input, and run again in backward.
  Saved forward(const Pass& pass, const Tensor& embeddings, int64_t recomputed) const;

  /// `saved.hidden` must hold its own gradient. Adds to the parameters' gradients.
  void backward(const Pass& pass, const Saved& saved) const;

 private:
  Parameters parameters_;
  Tensor embedding_;
  float embedding_scale_;
  Head head_;
  std::vector<HalfBlock> halves_;
  op::RmsNorm final_norm_;
};

/// The parameters that a Decoder of this model would have, for their names and shapes. They point to no memory.
std::vector<Parameter> list_parameters(const ModelSpec& model);

}  // namespace burnish
