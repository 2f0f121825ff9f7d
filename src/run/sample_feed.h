#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "burnish/observer.h"
#include "data/dataset.h"
#include "train/trainer.h"

namespace burnish {

/// Hands a trainer the samples of a data set, with all else that the run's loss reads. The data must outlive it.
class SampleFeed {
 public:
  SampleFeed(const Dataset& samples, PreferenceOptions preference, int64_t sequence_len)
      : samples_(samples), preference_(std::move(preference)), sequence_len_(sequence_len) {}

  const Dataset& samples() const { return samples_; }

  bool scores_reference() const { return preference_.has_reference(); }

  /// Of any sequence that it hands over; 0 if there is none.
  int64_t longest_sequence() const;

  /// Makes the trainer's model, as it is now, the reference model. Until then, that is the model with its adapters off.
  void store_reference(Trainer& trainer);

  /// Has the trainer decode these samples' images while it does other work.
  void read_ahead(Trainer& trainer, std::span<const int64_t> indices) const;
  StepResult step(Trainer& trainer, std::span<const int64_t> indices, int64_t number, double learning_rate) const;
  Evaluation evaluate(Trainer& trainer) const;
  Evaluation evaluate(Trainer& trainer, std::span<const int64_t> indices) const;

 private:
  struct Selection;
  Selection select(std::span<const int64_t> indices) const;
  bool needs_mismatched() const { return preference_.method == Method::Kto; }

  const Dataset& samples_;
  PreferenceOptions preference_;
  int64_t sequence_len_;
  std::vector<Scores> reference_;
  std::vector<Scores> mismatched_reference_;
};

}  // namespace burnish
