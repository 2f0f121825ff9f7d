// The settings of GRPO's advantages and losses. docs/grpo.md has the formulas.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

namespace burnish {

struct AdvantageOptions {
  /// What a reward's distance from its group's mean is divided by: the deviation of the group, of the batch, or
  /// nothing.
  enum class Scaling : uint8_t { Group, Batch, None };

  std::vector<double> weights{};  ///< For each reward function.
  Scaling scaling = Scaling::Group;
  bool normalizes_each = false;  ///< GDPO: each function within its group, and then their sum over the batch.
};

struct PolicyOptions {
  /// TRL's `loss_type`s.
  enum class Loss : uint8_t { Dapo, Grpo, Bnpo, DrGrpo, Cispo, Sapo, Vespo, Luspo };

  Loss loss = Loss::Dapo;
  double temperature = 1;
  double epsilon = 0.2;
  double epsilon_high = 0.2;
  double delta = std::numeric_limits<double>::infinity();
  bool has_sequence_ratios = false;
  double beta = 0;  ///< The weight of the divergence from the reference model.
  bool weighs_kl_by_ratio = false;
  std::optional<double> off_policy_threshold{};
  double teacher_weight = 0;
  int64_t longest_completion = 256;
  int64_t micro_batch_size = 1;  ///< Only BNPO's loss depends on it.
};

}  // namespace burnish
