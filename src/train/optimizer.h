#pragma once

#include <string_view>
#include <vector>

#include "execute/plan.h"
#include "nn/parameters.h"
#include "ops/device.h"
#include "ranks/collectives.h"

namespace burnish {

struct OptimizerOptions {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  double max_grad_norm = 1;         ///< 0 turns clipping off.
  bool eight_bit = false;           ///< Keeps each moment in a byte.
  double b_rate_ratio = 1;          ///< LoRA+: the rate of every B matrix over that of the others.
  double embedding_rate_ratio = 1;  ///< The same for what is trained of the embedding and the head.
  /// PoLoRA instead of AdamW. It reads only `beta1` and `max_grad_norm`, and is for adapters alone, on one rank.
  bool polora = false;
};

/// AdamW or PoLoRA with clipping, on the flat buffers of the trainable parameters. Without masters its moments are
/// bf16, unless they are 8-bit. It keeps the moments of one share, and updates only that. Shares end where blocks of
/// 8-bit moments do, so the state of all shares, end to end, is laid out as that of a single one.
class Optimizer {
 public:
  /// `on_host` puts the moments in pinned memory, where the update reaches for them.
  Optimizer(Device& device, const Parameters& parameters, const OptimizerOptions& options, bool on_host = false,
            Share share = {});

  struct Range {
    int64_t first = 0;
    int64_t end = 0;

    int64_t size() const { return end - first; }
    Range within(const Range& other) const;
  };
  Range range_of(int share) const { return {value_at(block_at(share)), value_at(block_at(share + 1))}; }

  /// Those of its share. If the parameters' gradients are in windows, this is memory of its own.
  const Tensor& gradients() const { return adamw_.gradients; }
  /// The room that this takes, beside the parameters' own.
  int64_t gradient_bytes() const { return gradient_bytes_; }

  /// Where each share's values lie.
  std::vector<Piece> value_pieces() const;

  /// `grad_norm` is that of all the gradients, and finite.
  void update(Device& device, double rate, double grad_norm);

  /// Forgets all updates.
  void reset(Device& device);

  struct StateTensor {
    std::string_view name;
    Tensor tensor;
    int64_t before = 0;  ///< The values that other shares have before these,
    int64_t after = 0;   ///< and after them.

    int64_t whole_size() const { return before + tensor.columns + after; }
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

    Range range() const { return {first, first + count}; }
  };

  static std::vector<Group> groups_of(const Parameters& parameters, const OptimizerOptions& options);

  int64_t blocks() const;
  int64_t block_at(int share) const { return blocks() * share / share_.count; }
  int64_t value_at(int64_t block) const;
  Tensor values_in(const Group& group, const Range& range) const;

  op::AdamW adamw_;    ///< On all the values, and on the share of the rest.
  op::PoLora polora_;  ///< If it has pairs, it makes the update, and `adamw_` has no moments.
  Share share_;
  int64_t gradient_bytes_ = 0;
  std::vector<Group> groups_;
  double max_grad_norm_;
};

}  // namespace burnish
