#pragma once

#include "core/notify.h"
#include "weights/gguf/architecture.h"

namespace burnish::gguf {

/// Sets the sizes of each kind of branch, the windows and the family's own keys. Throws an InputError for an order of
/// layers that the file cannot state.
void describe_decoder(const Architecture& architecture, const ModelConfig& model, const Notify& notify, File& file);

}  // namespace burnish::gguf
