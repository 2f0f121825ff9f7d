#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "session/run_model.h"
#include "weights/trained_model.h"

namespace burnish {

/// What a run trains, as files: a PEFT adapter, or in full fine-tuning a whole model.
class TrainedWeights {
 public:
  TrainedWeights(RunModel& model, const ModelSpec& spec);

  /// "adapter" or "model".
  std::string_view noun() const { return whole_model_ ? "model" : "adapter"; }
  int64_t bytes() const { return whole_model_ ? whole_model_->bytes() : trainable_bytes_; }

  /// Whether the files round the trained values, so that a checkpoint needs the exact ones too.
  bool rounds_values() const { return whole_model_ && rounds_; }

  void add_to(FileSet& files, Trainer& trainer) const;

  /// Puts a folder's values on the trainer's device.
  using Loader = std::function<void(Trainer&)>;

  /// Checks now that the folder's files fit the model. An adapter's settings go to `on_adapter`, if that is set.
  Loader open(const std::filesystem::path& folder, const Notify& notify,
              const std::function<void(const Lora&)>& on_adapter = {}) const;

 private:
  const RunModel& model_;
  int64_t trainable_bytes_;
  bool rounds_;
  std::optional<TrainedModel> whole_model_;
};

}  // namespace burnish
