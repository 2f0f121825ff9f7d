#pragma once

#include "core/notify.h"
#include "weights/gguf/architecture.h"

namespace burnish::gguf {

/// Sets what makes llama.cpp turn each pair as the model does, or throws an InputError if nothing can. The decoder's
/// first RoPE is that of its full layers.
void describe_rope(const Architecture& architecture, const DecoderSpec& decoder, const Notify& notify, File& file);

}  // namespace burnish::gguf
