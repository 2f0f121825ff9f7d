#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "io/json_field.h"
#include "nn/spec.h"

namespace burnish {

/// One value of config.json's `model_type`.
struct Family {
  std::string_view model_type;
  DecoderSpec (*read)(const JsonField& config, int64_t max_positions);
  int64_t default_max_positions;
  bool multimodal = false;    ///< `read` is given `text_config`.
  std::string_view own_code;  ///< Python code in published repositories that computes what transformers' own does.
};

std::span<const Family> families();

}  // namespace burnish
