// A model in the terms of llama.cpp's code for its family.
#pragma once

#include <string>
#include <string_view>

#include "weights/gguf/gguf_file.h"
#include "weights/model_config.h"

namespace burnish::gguf {

struct Architecture : GgufArchitecture {
  /// Throws an InputError for a model that llama.cpp would compute differently.
  Architecture(const ModelConfig& model, std::string config_path);

  /// "llama.block_count".
  std::string key(std::string_view setting) const;
  /// "blk.3.attn_q.weight".
  std::string name_of(Site site, Role role = Role::Weight) const;
  [[noreturn]] void reject(std::string_view reason) const;

  std::string source;             ///< Starts messages.
  GgufExtras own;                 ///< What `extras` gave.
  float rope_scale_in_gains = 1;  ///< The part of RopeSpec::scale that the file's RoPE leaves to the queries' gains.
};

}  // namespace burnish::gguf
