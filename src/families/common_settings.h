// The settings of config.json that many families spell alike.
#pragma once

#include <functional>
#include <initializer_list>

#include "families/family.h"
#include "families/fields.h"
#include "families/rope.h"

namespace burnish {

inline constexpr int64_t kMaxMlpWidth = 1 << 18;

/// They share RoPE's pairs among three positions. In a text those are equal, so only a vision tower's reader needs
/// them.
inline constexpr std::string_view kAxisRopeKeys[] = {"mrope_section", "mrope_interleaved"};

struct Defaults {
  int64_t vocabulary = 32000;
  int64_t width = 4096;
  int64_t mlp_width = 0;
  int64_t layers = 32;
  int64_t query_heads = 32;
  int64_t key_heads = 0;  ///< 0: as many as query heads.
  int64_t head_size = 0;  ///< 0: width / query heads.
  std::string_view activation_key = "hidden_act";
  op::Activation activation = op::Activation::Silu;
  bool tied_head = false;
  double norm_epsilon = 1e-6;
};

/// What a family builds its decoder from.
struct Sizes {
  DecoderSpec decoder;      ///< It has no layers and no RoPE yet.
  AttentionSpec attention;  ///< Full, and without biases.
  MlpSpec mlp;
  int64_t layers = 0;
};

Sizes read_sizes(const JsonField& config, const Defaults& defaults);

/// Experts that are each like `mlp`. transformers also takes their count as `num_local_experts`.
ExpertsSpec read_experts(const JsonField& config, const MlpSpec& mlp, int64_t default_count, int64_t default_chosen,
                         std::string_view count_key = "num_experts",
                         std::string_view chosen_key = "num_experts_per_tok");

/// For the Qwen families that can leave some layers without experts.
void refuse_dense_layers(const JsonField& config);

op::Activation read_activation(const JsonField& field, op::Activation by_default);

/// Each refuses a size outside its limits.
int64_t read_width(const JsonField& field, int64_t by_default);
int64_t read_layer_count(const JsonField& field, int64_t by_default);
int64_t read_mlp_width(const JsonField& field, int64_t by_default);
int64_t read_head_count(const JsonField& field, int64_t by_default);
int64_t read_head_size(const JsonField& field, int64_t by_default);
int64_t read_taps(const JsonField& field, int64_t by_default);
/// The default is what `attention` has, and the result divides its query heads.
int64_t read_key_heads(const JsonField& field, const AttentionSpec& attention);

/// Whether each layer is of a family's second kind, for which `list` has one of `names`. Without a list, `picks` says.
std::vector<bool> read_layer_kinds(const JsonField& list, int64_t layers, std::string_view first_name,
                                   std::initializer_list<std::string_view> names,
                                   const std::function<bool(int64_t)>& picks);
/// The same for `layer_types`, whose first kind is full attention.
inline std::vector<bool> read_layer_types(const JsonField& config, int64_t layers,
                                          std::initializer_list<std::string_view> names,
                                          const std::function<bool(int64_t)>& picks) {
  return read_layer_kinds(config["layer_types"], layers, "full_attention", names, picks);
}

void read_attention_bias(const JsonField& config, AttentionSpec& attention, bool by_default = false);

/// A missing window is the default, but a null one is none.
int64_t read_window(const JsonField& config, int64_t by_default = 4096);

/// Gives `window` to the layers that `layer_types` calls sliding, or without that list to those that `slides` picks.
void add_windows(const JsonField& config, int64_t window, const std::function<bool(int64_t)>& slides,
                 DecoderSpec& decoder);

/// Where a family with one RoPE describes it.
RopeFields only_rope(const JsonField& config, double default_theta = 1e4);

/// Where a family with two does: that of full layers, and then that of sliding layers, which old configs do not scale.
std::pair<RopeFields, RopeFields> ropes_by_layer_type(const JsonField& config, double default_theta,
                                                      std::string_view old_sliding_key, double default_sliding_theta);

/// Reads those two as the decoder's `ropes`, and points each layer to its own.
void add_two_ropes(const std::pair<RopeFields, RopeFields>& fields, int64_t max_positions, DecoderSpec& decoder);

}  // namespace burnish
