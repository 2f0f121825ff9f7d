#pragma once

#include <string_view>
#include <vector>

#include "nn/parameters.h"
#include "ops/device.h"

namespace burnish {

struct OptimizerOptions {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  double max_grad_norm = 1;  ///< 0 turns clipping off.
  bool eight_bit = false;    ///< Keeps each moment in a byte.
  double b_rate_ratio = 1;   ///< LoRA+: the rate of every B matrix over that of the others.
};

/// AdamW with clipping, on the flat buffers of the trainable parameters. Without masters its moments are bf16, unless
/// they are 8-bit.
class Optimizer {
 public:
  /// `on_host` puts the moments in pinned memory, where the update reaches for them.
  Optimizer(Device& device, const Parameters& parameters, const OptimizerOptions& options, bool on_host = false);

  /// `grad_norm` is that of all the gradients, and finite.
  void update(Device& device, double rate, double grad_norm);

  struct StateTensor {
    std::string_view name;
    Tensor tensor;
  };

  /// With the count of updates, all that a checkpoint needs: vectors in the order of the parameters' values.
  std::vector<StateTensor> state() const;
  int64_t updates() const { return adamw_.step; }
  void set_updates(int64_t updates) { adamw_.step = updates; }

 private:
  /// A stretch of the buffers that is updated at one rate and decay. Its 8-bit moments share no block with another's.
  struct Group {
    int64_t first = 0;
    int64_t count = 0;
    double rate_ratio = 1;
    bool decays = true;
    int64_t first_block = 0;
    Tensor values;  ///< Of a parameter without a master, which is a group of its own.
  };

  static std::vector<Group> groups_of(const Parameters& parameters, double b_rate_ratio);

  op::AdamW adamw_;  ///< On the whole buffers.
  std::vector<Group> groups_;
  double max_grad_norm_;
};

}  // namespace burnish
