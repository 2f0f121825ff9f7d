#pragma once

#include <memory>
#include <optional>

#include "burnish/observer.h"
#include "config/run_config.h"
#include "results/model_source.h"
#include "session/compute.h"
#include "train/planner.h"
#include "train/trainer.h"
#include "weights/base_weights.h"
#include "weights/peft_adapter.h"

namespace burnish {

/// The model that a config describes: a base, and perhaps an adapter. The weights are touched only on request, so that
/// cheaper checks can come first.
class RunModel {
 public:
  /// For training, it makes a new adapter from the `lora_*` keys if there is no `lora_model_dir`; without `adapter`, it
  /// trains the model's own parameters. The config takes on settings as in ModelSource. The model has rows for at
  /// least `vocabulary` tokens.
  RunModel(RunConfig& config, Purpose purpose, Observer& observer, int64_t vocabulary = 0);

  ModelSource& source() { return source_; }
  const std::filesystem::path& folder() const { return source_.base_folder(); }
  const ModelConfig& config() const { return config_; }
  const Lora& lora() const { return lora_; }
  const TokenizerFiles& tokenizer() { return source_.tokenizer(); }

  /// Has the adapter train these rows of the embedding or the head too. False if it cannot.
  bool train_rows(Part part, std::span<const int32_t> tokens);

  /// Until `weights` is called, the formats of a model that comes quantised are only those that config.json implies.
  ModelSpec spec(DType dtype) const;

  /// Downloads the weights if need be, and checks their headers.
  const BaseWeights& weights();

  /// Puts the weights, and the adapter of `lora_model_dir`, on the trainer's device.
  void load_into(Trainer& trainer);

 private:
  void choose_quantization(const RunConfig& config, const Notify& notify);
  void open_adapter(const RunConfig& config, Purpose purpose, const Notify& notify);

  ModelSource source_;
  std::vector<int32_t> new_tokens_;
  ModelConfig config_;
  std::vector<QuantizedSpec> quantized_;
  bool fp8_;
  int threads_;
  std::optional<PeftAdapter> saved_adapter_;
  Lora lora_;
  std::set<ParameterId> trained_;
  std::optional<BaseWeights> weights_;
};

/// Plans the memory for evaluation or generation, and loads the model.
std::unique_ptr<Trainer> load_without_training(RunModel& model, const Compute& compute, const Workload& workload,
                                               const RunConfig& config, const Notify& notify);

}  // namespace burnish
