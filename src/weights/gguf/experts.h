#pragma once

#include <cstdint>

#include "nn/spec.h"
#include "weights/gguf/rows.h"

namespace burnish::gguf {

/// Adds a layer's gate, up and down projections, each as one tensor [experts, outputs, inputs], and their biases.
/// Experts in MXFP4 keep their codes, whatever the encoder's type. `weights` must fit the decoder and outlive the file.
void add_experts(const DecoderSpec& decoder, int64_t layer, const Safetensors& weights, const Encoder& encoder,
                 File& file);

}  // namespace burnish::gguf
