#pragma once

#include "core/notify.h"
#include "weights/gguf/architecture.h"

namespace burnish::gguf {

/// Sets what makes llama.cpp turn each pair as the model does, or throws an InputError if nothing can. `config` is the
/// text model's part of config.json.
void describe_rope(const Architecture& architecture, const ModelConfig& model, const JsonField& config,
                   const Notify& notify, File& file);

}  // namespace burnish::gguf
