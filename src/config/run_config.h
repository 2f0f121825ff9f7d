#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "burnish/config.h"
#include "config/grpo_options.h"
#include "config/setting.h"
#include "core/notify.h"
#include "data/options.h"
#include "data/step_planner.h"
#include "execute/plan.h"
#include "platform/system.h"
#include "train/optimizer.h"
#include "train/preference_options.h"
#include "weights/lora.h"

namespace burnish {

enum class Precision : uint8_t { Auto, Fp32, Bf16, Fp16 };

struct DeviceConfig {
  std::string device = "auto";
  int index = 0;  ///< Which of the visible GPUs, modulo their number.
  std::optional<int64_t> memory_limit;
  int threads = usable_cpu_count();
  std::vector<std::string> reference_ops;  ///< The names of the ops that run on their plain kernels.
  Precision precision = Precision::Auto;
  std::optional<ProductFormat> products;  ///< Nothing for bf16, or fp16 on a GPU that lacks it.

  std::string place;  ///< Where `device` is set, for messages.
  std::string limit_place;
  std::string products_place;
  std::string products_setting;  ///< "`fp8`" or "`products: int8`", as the user asked.

  bool operator==(const DeviceConfig&) const = default;
};

struct RanksConfig {
  std::optional<int> devices;  ///< Nothing for all that there are.
  std::chrono::seconds deadline{1800};
  Sharding sharding;
};

/// How long a run is and when it logs, evaluates and saves, as the user put it. timetable.h turns it into steps.
struct TimingConfig {
  double num_epochs = 1;
  std::optional<int64_t> max_steps;
  std::optional<double> warmup_steps;
  std::optional<double> warmup_ratio;
  std::optional<double> logging_steps;
  std::optional<double> eval_steps;
  std::optional<double> evals_per_epoch;
  std::string eval_strategy;  ///< Empty, "no", "steps" or "epoch".
  std::optional<double> save_steps;
  double saves_per_epoch = 0;
  std::string save_strategy;  ///< As `eval_strategy`, or "best".
  bool save_first_step = false;
  std::optional<double> save_minutes;
};

/// Variations on the `cosine` schedule. One that does not apply to the run is left at its default.
struct CosineConfig {
  double min_lr_ratio = 0;
  double constant_lr_ratio = 1;
  bool quadratic_warmup = false;
};

/// What is kept of a run, and where it goes on from.
struct SavingConfig {
  int64_t total_limit = 4;  ///< 0 keeps every checkpoint.
  bool only_model = false;
  std::filesystem::path resume_from;
  bool auto_resume = false;
  int64_t early_stopping_patience = 0;
  bool load_best = false;
  std::string best_metric;  ///< The reward or a metric of the answers, of which more is better; empty for the loss.

  /// Whether the final adapter is that of the best evaluation rather than that of the last step.
  bool ends_with_best() const { return load_best || early_stopping_patience > 0; }
};

/// How the frozen projections are kept, unless the model comes quantised.
struct QuantizationConfig {
  int bits = 0;        ///< 4, 8, or 0 for no quantisation.
  bool nested = true;  ///< With 4 bits, whether the blocks' scales are quantised too.
  bool experts = false;

  bool operator==(const QuantizationConfig&) const = default;
};

/// How a run is shown, beside the log.
struct ReportConfig {
  int64_t samples = 0;  ///< With none, the page holds nothing that comes from the data.
  bool tensorboard = false;
  std::optional<bool> use_wandb;
  Json wandb;  ///< Arguments of `wandb.init`, or null.

  bool reports_to_wandb() const { return use_wandb.value_or(wandb.find("project") != nullptr); }
};

/// Where the result is uploaded.
struct HubConfig {
  std::string model_id;
  std::string revision = "main";
  std::optional<bool> is_private;
  std::optional<bool> push_to_hub;

  bool pushes_after_training() const { return push_to_hub.value_or(!model_id.empty()); }
};

/// A checked config. keys.cpp says which key sets which member. Nothing changes it afterwards: what a run decides is in
/// its SessionPlan and its RunData, and a command that means other weights makes a copy that names them.
struct RunConfig {
  std::string base_model;
  std::string revision;
  Json::Object model_changes;  ///< To the model's config.json.
  std::filesystem::path output_dir = "./model-out";

  std::vector<DatasetOptions> datasets;
  std::vector<DatasetOptions> test_datasets;
  std::filesystem::path dataset_prepared_path;
  double val_set_size = 0;
  bool shuffle_before_split = true;
  bool embeddings_in_32s = false;
  TokenizerOverrides tokenizer;
  DataOptions data;
  BatchOptions batch;  ///< Of all ranks together.

  LoraSettings lora;
  std::filesystem::path lora_model_dir;  ///< If set, its adapter_config.json wins over `lora`.
  QuantizationConfig quantization;
  std::optional<bool> merge_into_quantized;  ///< Nothing for the weights that the adapter was trained on.
  std::optional<bool> master_weights;        ///< Nothing for `auto`.
  OptimizerOptions optimizer;
  std::optional<double> learning_rate = 0;  ///< Nothing for `auto`.
  std::string scheduler = "cosine";
  CosineConfig cosine;
  double neftune_noise_alpha = 0;
  PreferenceOptions preference;
  bool precomputes_reference = false;
  GrpoOptions grpo;
  TimingConfig timing;
  int64_t eval_answer_tokens = 0;
  SavingConfig saving;
  std::optional<double> loss_watchdog_threshold;
  int64_t loss_watchdog_patience = 3;
  DeviceConfig device;
  RanksConfig ranks;
  ReportConfig report;
  HubConfig hub;

  Setting settings;             ///< The file with its overrides, for messages.
  std::string overrides_place;  ///< As in ConfigSource.

  /// Whether each evaluation that is the best so far gets a checkpoint.
  bool tracks_best() const { return saving.ends_with_best() || timing.save_strategy == "best"; }

  /// Full fine-tuning, rather than an adapter's.
  bool is_full() const { return settings.find("adapter") == nullptr; }

  /// Where `key` is set, or else the file's name.
  const std::string& place_of(std::string_view key) const;

  /// Whether the command line, or a keyword in Python, sets `key` or a part of it.
  bool is_overridden(std::string_view key) const;

  /// Refuses the config unless `key` is set. `example` is a value for the message.
  void require(std::string_view key, std::string_view example) const;
};

/// Its text, in UTF-8.
std::string read_config_file(const std::filesystem::path& file);

/// Says how many ranks a run has, given its keys.
using CountRanks = std::function<int(const RunConfig&)>;

/// Throws an InputError for a key that is unknown or refused, a bad value, or a contradiction. The keys that are only
/// noted make one notice together. Without `count_ranks`, there are as many as `devices` says, or else one.
RunConfig read_run_config(const ConfigSource& source, const Notify& notify, const CountRanks& count_ranks = {});

/// The settings of a command that has no config.
RunConfig read_overrides(std::span<const Override> overrides);

}  // namespace burnish
