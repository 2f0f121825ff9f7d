// The tensors of a model or an adapter, under llama.cpp's names and in its layouts.
#pragma once

#include <filesystem>

#include "core/notify.h"
#include "weights/base_weights.h"
#include "weights/gguf/architecture.h"
#include "weights/gguf/rows.h"

namespace burnish::gguf {

/// `weights` must fit `model`, and outlive the file. Towers and draft layers are left out.
void add_weights(const Architecture& architecture, const ModelConfig& model, const BaseWeights& weights, int threads,
                 File& file);

/// `adapter` holds the tensors of the PEFT adapter in `folder`, and must outlive the file. Throws an InputError unless
/// it is plain LoRA on projections of `model` to which llama.cpp adds one.
void add_adapter(const Architecture& architecture, const ModelConfig& model, const std::filesystem::path& folder,
                 const Safetensors& adapter, int threads, const Notify& notify, File& file);

}  // namespace burnish::gguf
