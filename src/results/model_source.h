#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "burnish/observer.h"
#include "config/run_config.h"
#include "io/hub.h"
#include "results/record.h"
#include "text/tokenizer_files.h"
#include "weights/model_config.h"

namespace burnish {

/// What a model is opened for. That decides how much of a saved result's own settings wins over the config's.
enum class Purpose : uint8_t {
  Train,           ///< The config wins, and the result fills in what it leaves open.
  ResumeVersion1,  ///< A run of that format took only the weights from `lora_model_dir`, and goes on so.
  Compare,         ///< As the reference model of a run, whose settings win.
  Tokenize,
  Ask,
  Score,
  Ship,
};

constexpr bool is_training(Purpose purpose) { return purpose == Purpose::Train || purpose == Purpose::ResumeVersion1; }

/// Finds `base_model`, and downloads all but its weights if need be. The observer must outlive the result.
ModelFiles find_model(const RunConfig& config, Observer& observer);

/// The files that a config's model comes from: a base, perhaps an adapter, and the tokenizer that goes with them.
class ModelSource {
 public:
  /// Finds the files, and refuses a damaged adapter.
  ModelSource(const RunConfig& config, Purpose purpose, Observer& observer);

  /// The given config, with what the result was trained with laid over it.
  const RunConfig& config() const { return config_; }
  /// The same for another config of this model.
  RunConfig with_own_settings(RunConfig config) const;

  const std::filesystem::path& base_folder() const { return base_.folder(); }
  /// Empty if there is none.
  const std::filesystem::path& adapter_folder() const { return adapter_; }

  /// Of the adapter, or else of the whole model, if Burnish trained it.
  const std::optional<ResultRecord>& record() const { return record_; }

  /// "the adapter in out, on its base" or "the model out".
  const std::string& description() const { return description_; }

  bool has_tokenizer() const;
  const TokenizerFiles& tokenizer();
  /// Replaces that tokenizer's templates, as those of a saved result would, unless the config names its own.
  void adopt_templates(ChatTemplates templates);
  /// The same, whatever the config names.
  void replace_templates(ChatTemplates templates);
  /// From now on, `config` and the files that are saved have these.
  void replace_image_options(const ImageOptions& options) { config_.data.images = options; }
  /// The one that the model was published with, if it differs from that and is there.
  const TokenizerFiles& base_tokenizer_or_own();

  /// The base's config.json, fitted to the tokenizer.
  ModelConfig read_model();

  /// Gives the model rows for the tokens that were added, the ids of the special ones that were changed, and the
  /// adapter's end tokens.
  void fit_to_tokenizer(ModelConfig& model);

  /// Downloads the weights if need be. Refuses a damaged base, and one that the adapter was not trained on.
  void fetch_weights();

  /// The base's model_fingerprint. It fetches the weights.
  const std::string& fingerprint();

 private:
  const TokenizerFiles& base_tokenizer();
  void refuse_other_base() const;

  ModelFiles base_;
  Purpose purpose_;
  RunConfig config_;
  std::filesystem::path adapter_;
  std::optional<ResultRecord> record_;
  std::string description_;
  bool takes_adapters_tokenizer_ = false;
  bool checks_base_ = false;
  std::optional<TokenizerFiles> base_tokenizer_;
  std::optional<TokenizerFiles> tokenizer_;
  std::string fingerprint_;
};

}  // namespace burnish
