// Which projections get an adapter, and of what size.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "weights/model_config.h"

namespace burnish {

inline constexpr int64_t kMaxLoraRank = 4096;

/// Whether a run trains the vision tower and its projector.
enum class TowerTraining : uint8_t {
  IfNamed,  ///< Only the parts that a target or a pattern plainly names.
  Always,   ///< `finetune_vision_layers: true`
  Never,    ///< `freeze_mm_modules: true`
};

/// A set of adapters in PEFT's terms.
struct Lora {
  struct Module {
    Site site;
    int64_t rank = 0;
    double alpha = 0;

    bool operator==(const Module&) const = default;
  };

  std::vector<Module> modules;  ///< In the order of their sites.
  bool rslora = false;
  double dropout = 0;
  std::set<Path> saved;  ///< The embedding, the head or both, which are trained whole: PEFT's `modules_to_save`.
  bool dora = false;
  /// Rows of the embedding or head that are trained alone: PEFT's `trainable_token_indices`.
  std::map<Path, std::vector<int32_t>> tokens;

  bool adapts_experts() const;
  bool adapts_tower() const;

  /// The scale is alpha / rank, or with rsLoRA alpha / sqrt(rank).
  std::vector<AdapterSpec> specs() const;

  /// The model that PEFT builds. It copies each saved module, so a tied head then has a matrix of its own.
  ModelSpec applied_to(const DecoderSpec& decoder) const;

  bool operator==(const Lora&) const = default;
};

/// What a run's config asks for.
struct LoraSettings {
  int64_t rank = 0;
  double alpha = 0;
  double dropout = 0;
  bool rslora = false;
  bool target_linear = false;  ///< Every projection but the experts', whatever `target_modules` adds.
  /// Names or their dotted suffixes; or one regular expression for whole names.
  std::variant<std::vector<std::string>, std::string> target_modules;
  std::vector<int64_t> layers;                           ///< Empty for all.
  std::string targets_source = "`lora_target_modules`";  ///< Starts messages, as in "run.yml:7: `key`".
  std::string layers_source = "`peft_layers_to_transform`";
  std::set<Path> saved;
  bool dora = false;
  std::vector<std::string> target_parameters;  ///< Names or dotted suffixes of the experts' matrices.
  std::string parameters_source = "`lora_target_parameters`";
  std::map<Path, std::vector<int32_t>> tokens;
  std::string tokens_source = "`peft_trainable_token_indices`";
  TowerTraining tower = TowerTraining::IfNamed;  ///< In full fine-tuning too.
};

/// Throws an InputError for a target that matches no projection, or that matches the embedding or the head. The
/// tower's projections count if the decoder has it.
Lora choose_lora(const ModelConfig& config, const LoraSettings& settings);

/// Says which matrices stand for names such as `q_proj` in a family that fuses them or has experts. Empty if none does.
std::string describe_renamed_targets(const LoraSettings& settings, const ModelConfig& config);

/// Empty, unless the adapter is on a hybrid model's attention but on none of its other mixers.
std::string describe_missed_mixers(const Lora& lora, const DecoderSpec& decoder);

/// Empty, or what is wrong with the adapter's `tokens` on this decoder, as the end of a sentence about them.
std::string problem_with_tokens(const Lora& lora, const DecoderSpec& decoder);

/// The places that one of PEFT's `target_parameters` names.
std::vector<Site> expert_sites(const std::string& target, const DecoderSpec& decoder);

/// The module that `modules_to_save` names so, if it is one that Burnish can train beside an adapter.
std::optional<Path> path_to_save(std::string_view name);

}  // namespace burnish
