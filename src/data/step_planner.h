#pragma once

#include <cstdint>
#include <vector>

namespace burnish {

/// The settings that say which samples make a step.
struct BatchOptions {
  int64_t sequence_len = 512;
  int64_t micro_batch_size = 1;
  int64_t gradient_accumulation_steps = 1;
  bool sample_packing = false;
  bool shuffle = true;
  uint64_t seed = 42;
  bool packs_in_order = false;    ///< A sample goes into the last pack or a new one, and never an earlier one.
  bool groups_by_length = false;  ///< Without packing, a step takes samples of like length.
};

/// The indices of the samples of one optimizer step. Never empty.
using StepSamples = std::vector<int64_t>;

/// Groups samples into steps. An epoch uses every sample once, has the same number of steps as any other, and is a pure
/// function of the lengths, the options and its number.
///
/// Without packing, a step is micro_batch_size * gradient_accumulation_steps samples, and an epoch's last step takes
/// what is left. With packing, a step is about gradient_accumulation_steps packs, each of at most micro_batch_size *
/// sequence_len tokens.
class StepPlanner {
 public:
  /// `lengths` holds each sample's tokens: at least one sample, and none above sequence_len.
  StepPlanner(std::vector<int64_t> lengths, const BatchOptions& options);

  int64_t steps_per_epoch() const { return steps_per_epoch_; }

  /// The steps of a run of `epochs`, which may be fractional. At least 1.
  int64_t total_steps(double epochs) const;

  /// What that was for a run that began with checkpoints of format 1, which left out the short steps that end epochs.
  int64_t total_steps_of_version_1(double epochs) const;

  /// The steps of epoch `number`, counted from 0. Step s of a run, from 0, is
  /// epoch(s / steps_per_epoch())[s % steps_per_epoch()].
  std::vector<StepSamples> epoch(int64_t number) const;

 private:
  std::vector<int64_t> lengths_;
  BatchOptions options_;
  int64_t steps_per_epoch_ = 0;
};

/// The packs that the first epoch has with `sample_packing`.
int64_t count_packs(const std::vector<int64_t>& lengths, const BatchOptions& options);

}  // namespace burnish
