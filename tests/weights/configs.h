#pragma once

#include <string_view>

#include <fmt/core.h>

#include "weights/model_config.h"

namespace burnish {

/// `members` is the inside of config.json's object. Of repeated keys the last wins.
inline ModelConfig config_with(std::string_view members) {
  const Json document = parse_json(fmt::format("{{{}}}", members), "config.json");
  return parse_model_config(JsonField(document, "config.json"));
}

/// Two layers of width 8 and 20 tokens. `more` starts with a comma.
inline ModelConfig tiny_config(std::string_view model_type, std::string_view more = "") {
  constexpr std::string_view kSizes = R"("vocab_size": 20, "hidden_size": 8, "intermediate_size": 12, "head_dim": 4,
      "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1)";
  const std::string sizes =
      model_type == "gemma3" ? fmt::format(R"("text_config": {{{}}})", kSizes) : std::string(kSizes);
  return config_with(fmt::format(R"("model_type": "{}", {}{})", model_type, sizes, more));
}

inline ModelConfig gemma3_4b_config() {
  return config_with(R"("model_type": "gemma3", "eos_token_id": [106, 1], "text_config": {
      "hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34, "sliding_window": 1024,
      "rope_scaling": {"rope_type": "linear", "factor": 8.0}})");
}

}  // namespace burnish
