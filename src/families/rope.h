#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "io/json_field.h"
#include "nn/decoder_spec.h"

namespace burnish {

/// Where a config.json may describe one RoPE. transformers 5 writes one object; version 4 wrote theta apart.
struct RopeFields {
  JsonField config;
  JsonField parameters;
  std::optional<JsonField> old_scaling;
  JsonField old_theta;
  double default_theta = 0;
  /// If set, only part of a head may turn, and this share does by default.
  std::optional<double> rotated_share;
  /// The original length is 4096 by default, and yarn is an old name for longrope.
  bool is_phi = false;
  std::span<const std::string_view> own_keys{};  ///< Further settings, which the family reads itself.
};

/// Knows the kinds default, linear, llama3, yarn, proportional and Phi's longrope, and refuses others.
RopeSpec read_rope(const RopeFields& fields, int64_t head_size, int64_t max_positions);

}  // namespace burnish
