// What llama.cpp calls each family, and what its code for that family takes for granted.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/notify.h"
#include "weights/gguf/gguf_file.h"
#include "weights/model_config.h"

namespace burnish::gguf {

struct Architecture {
  std::string_view model_type;
  std::string_view name;
  double default_theta = 1e4;
  bool adjacent_pairs = false;  ///< RoPE rotates neighbours, so the rows of queries and keys are put in another order.
  bool rope_factors = false;    ///< A tensor can slow each pair of RoPE by a factor of its own.
  bool output_bias = false;     ///< Attention's output may have a bias.
  bool heads_fill_width = false;  ///< The query heads together must be as wide as the residual stream.
  bool keeps_norm_name = false;   ///< `post_attention_layernorm` is not called the MLP's norm.
  int64_t window_period = 0;      ///< All layers slide but the last of each so many, by default. 0 if none can slide.

  /// "llama.block_count".
  std::string key(std::string_view setting) const;
};

/// Throws an InputError, which starts with `source`, for a model that llama.cpp would compute differently.
const Architecture& architecture_of(const ModelConfig& model, const std::string& source);

/// What multiplies the gain of the queries' norm, so that llama.cpp's fixed scale of the scores gives the model's.
float query_gain_scale(const Architecture& architecture, const DecoderSpec& decoder);

/// Sets the sizes and the windows. `config` is the text model's part of config.json.
void describe_decoder(const Architecture& architecture, const ModelConfig& model, const JsonField& config,
                      const Notify& notify, File& file);

}  // namespace burnish::gguf
