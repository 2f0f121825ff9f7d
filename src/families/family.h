// What one file in this folder says of a family: how its config.json becomes a decoder, and its names in other formats.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "io/json_field.h"
#include "nn/decoder_spec.h"

namespace burnish {

struct Rename {
  std::string_view ours;
  std::string_view theirs;
};

/// What a GGUF file needs beyond the sizes, the windows and RoPE.
struct GgufExtras {
  std::vector<std::pair<std::string_view, double>> numbers;  ///< By key, without the architecture's name.
  std::vector<std::pair<std::string_view, int64_t>> counts;  ///< Likewise.
  float query_gain_scale = 1;                                ///< Multiplies the gains of the queries' norms.
  /// Empty, or why llama.cpp would compute something else.
  std::string unsupported_reason;
};

/// What llama.cpp calls a family, and what its code for that family takes for granted.
struct GgufArchitecture {
  std::string_view name;
  bool adjacent_pairs = false;  ///< RoPE rotates neighbours, so the rows of queries and keys are put in another order.
  bool rope_factors = false;    ///< A tensor can slow each pair of RoPE by a factor of its own.
  bool long_rope = false;       ///< Two such tensors can, for short and long contexts. `rope_factors` implies it.
  bool biases = false;          ///< Attention's output and the MLP may have biases.
  bool heads_fill_width = false;  ///< The query heads together must be as wide as the residual stream.
  int64_t window_period = 0;      ///< All layers slide but the last of each so many, by default. 0 if none can slide.
  /// The file lists which layers slide, and their sizes. Its full layers always take RoPE's factors.
  bool lists_layers = false;
  bool rope_sections = false;  ///< RoPE's pairs take turns among three positions, which are equal in a text.
  op::Activation activation = op::Activation::Silu;
  /// For a SentencePiece vocabulary that runtimes merge by rank, and start with a BOS whatever the file says.
  std::string_view tokenizer{};
  std::span<const std::string_view> shown_tokens{};  ///< Special tokens that the runtimes' parsers must see.
  bool ollama_takes_adapters = true;
  bool ollama_sharpens_yarn = true;  ///< If not, the gains of the queries' norms do, for both runtimes.
  /// If any, Ollama ignores a Modelfile's template and writes the family's own format, which has this token.
  std::string_view ollama_turn_token{};
  std::span<const Rename> names{};  ///< By path, for modules that do not have their usual names.
  GgufExtras (*extras)(const DecoderSpec& decoder) = nullptr;
};

/// One value of config.json's `model_type`.
struct Family {
  std::string_view model_type;
  /// A setting that is missing has the default of transformers' configuration class.
  DecoderSpec (*read)(const JsonField& config, int64_t max_positions) = nullptr;
  int64_t default_max_positions = 0;
  /// In place of all the rest, for a model with a vision tower: the families that its `text_config` may name. The first
  /// is the default.
  std::span<const std::string_view> text_models{};
  /// Reads that tower from the whole config, if Burnish computes it. Its pixels' mean and deviation apply after the
  /// processor's.
  TowerSpec (*read_tower)(const JsonField& config, const DecoderSpec& decoder) = nullptr;
  /// transformers writes `tie_word_embeddings: true` beside its `text_config`, whatever the model has.
  bool always_claims_tied_head = false;
  std::string_view own_code{};  ///< Python code in published repositories that computes what transformers' own does.
  /// Parts of tensors' names that published files spell otherwise than transformers' modules do.
  std::span<const Rename> checkpoint_names{};
  /// Settings that it reads, and that any other family is refused for.
  std::span<const std::string_view> own_settings{};
  /// Whether files may hold a tensor of this plain name that transformers ignores. Saved models keep it as it is.
  bool (*is_unused)(std::string_view name, const DecoderSpec& decoder) = nullptr;
  /// PEFT takes `gate_proj`, `up_proj` and `down_proj` for the experts, so it cannot load an adapter on any other MLP.
  bool mlp_names_mean_experts = false;
  /// Files hold the experts with their inputs or their outputs first, and only the shapes say which.
  bool experts_lie_either_way = false;
  GgufArchitecture gguf{};
};

std::span<const Family* const> families();

}  // namespace burnish
