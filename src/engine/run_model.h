#pragma once

#include <memory>
#include <optional>

#include "burnish/observer.h"
#include "engine/compute.h"
#include "engine/config/run_config.h"
#include "families/base_weights.h"
#include "families/peft_adapter.h"
#include "io/hub.h"
#include "text/tokenizer_files.h"
#include "train/planner.h"
#include "train/trainer.h"

namespace burnish {

/// Finds `base_model`, and downloads all but its weights if need be. The observer must outlive the result.
ModelFiles find_model(const RunConfig& config, Observer& observer);

/// The special tokens whose ids a model's own configs hold too.
inline constexpr std::string_view kTokensWithIds[] = {"bos_token", "eos_token", "pad_token"};

/// Gives the model rows for the tokens that the config adds, and the ids of the special ones that it sets.
void make_room_for_tokens(const RunConfig& config, const TokenizerFiles& tokenizer, ModelConfig& model);

/// The model that a config describes: a base, and perhaps an adapter. The weights are touched only on request, so that
/// cheaper checks can come first.
class RunModel {
 public:
  /// For training, it makes a new adapter from the `lora_*` keys if there is no `lora_model_dir`; without `adapter`, it
  /// trains the model's own parameters.
  enum class Use : uint8_t { AsItIs, Training };

  RunModel(const RunConfig& config, Use use, Observer& observer);

  const std::filesystem::path& folder() const { return files_.folder(); }
  const ModelConfig& config() const { return config_; }
  const Lora& lora() const { return lora_; }
  const TokenizerFiles& tokenizer();

  /// Until `weights` is called, the formats of a model that comes quantised are only those that config.json implies.
  ModelSpec spec(DType dtype) const;

  /// Downloads the weights if need be, and checks their headers.
  const BaseWeights& weights();

  /// Puts the weights, and the adapter of `lora_model_dir`, on the trainer's device.
  void load_into(Trainer& trainer);

 private:
  void choose_quantization(const RunConfig& config, const Notify& notify);
  void open_adapter(const RunConfig& config, const Notify& notify);

  ModelFiles files_;
  TokenizerOverrides overrides_;
  std::optional<TokenizerFiles> tokenizer_;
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
