#pragma once

#include <memory>
#include <optional>

#include "burnish/observer.h"
#include "config/run_config.h"
#include "results/model_source.h"
#include "session/session.h"
#include "session/trained_values.h"
#include "weights/base_weights.h"
#include "weights/peft_adapter.h"

namespace burnish {

/// The model that a config describes: a base, and perhaps an adapter. The weights are touched only on request, so that
/// cheaper checks can come first.
class RunModel final : public WeightSource {
 public:
  /// For training, it makes a new adapter from the `lora_*` keys if there is no `lora_model_dir`; without `adapter`, it
  /// trains the model's own parameters. The model has rows for at least `vocabulary` tokens.
  RunModel(const RunConfig& given, Purpose purpose, Observer& observer, int64_t vocabulary = 0);

  ModelSource& source() { return source_; }
  /// As ModelSource gives it.
  const RunConfig& run_config() const { return source_.config(); }
  /// The same for a later run of this model, with other settings.
  RunConfig config_of_run(const RunConfig& given, const Notify& notify) const;
  const std::filesystem::path& folder() const { return source_.base_folder(); }
  const ModelConfig& config() const { return config_; }
  const Lora& lora() const { return lora_; }
  const TokenizerFiles& tokenizer() { return source_.tokenizer(); }

  /// Has the adapter train these rows of the embedding or the head too. False if it cannot.
  bool train_rows(Path path, std::span<const int32_t> tokens);

  /// Adds the vision tower, unless the config or the adapter has already called for it. It is frozen, apart from what
  /// those name. The weights are then checked again when they are needed. Throws an InputError, and changes nothing, if
  /// the model cannot see images.
  void see_images() { see_images(run_config().data.images); }
  /// The same for a run with options of its own, which then become the model's.
  void see_images(const ImageOptions& options);
  /// Undoes that, unless the config or the adapter needs the tower.
  void forget_images();

  /// For a run whose training data has no images. Throws an InputError if it would train the tower.
  void check_can_train_without_images() const;

  /// Downloads the weights if need be, and checks their headers.
  const BaseWeights& weights();

  /// From now on these are loaded in place of what the files hold. Null goes back to the files.
  void replace_values(std::shared_ptr<const TrainedValues> values) { values_ = std::move(values); }
  const std::shared_ptr<const TrainedValues>& replaced_values() const { return values_; }

  ModelSpec spec(DType dtype) const override;
  bool is_fetched() const override { return weights_.has_value(); }
  void fetch() override { weights(); }
  /// The base, and the adapter of `lora_model_dir`.
  void load_into(Trainer& trainer, int threads) override;
  /// Only what that writes of the trained values, apart from those that it derives from the base.
  void reload_trained(Trainer& trainer);

 private:
  void load_own_values(Trainer& trainer) const;
  /// Chooses what is adapted or trained in that model. It changes nothing if it throws.
  void become(ModelConfig model, const Notify& notify);
  /// The text model alone, unless the config or the adapter names what only the tower has.
  void choose_parts(const Notify& notify);
  void choose_quantization(const RunConfig& config, const Notify& notify);

  ModelSource source_;
  Purpose purpose_ = Purpose::Train;
  bool needs_tower_ = false;  ///< The config or the adapter makes no sense without it.
  std::vector<int32_t> new_tokens_;
  ModelConfig config_;
  std::vector<QuantizedSpec> quantized_;
  std::optional<PeftAdapter> saved_adapter_;
  Lora lora_;
  std::set<ParameterId> trained_;
  std::optional<BaseWeights> weights_;
  std::shared_ptr<const TrainedValues> values_;
};

}  // namespace burnish
