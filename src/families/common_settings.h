// The settings of config.json that many families spell alike.
#pragma once

#include <functional>

#include "families/family.h"
#include "families/fields.h"
#include "families/rope.h"

namespace burnish {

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

/// Experts that are each like `mlp`. transformers takes their count under either of two names.
ExpertsSpec read_experts(const JsonField& config, const MlpSpec& mlp, int64_t default_count, int64_t default_chosen);
int64_t read_mlp_width(const JsonField& field, int64_t by_default);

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

}  // namespace burnish
