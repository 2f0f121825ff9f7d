#pragma once

#include "weights/base_weights.h"
#include "weights/gguf/rows.h"

namespace burnish::gguf {

/// Adds the experts' weights or biases: gate, up and down are each one tensor [experts, outputs, inputs]. Experts in
/// MXFP4 keep their codes, whatever the encoder's type. `weights` must outlive the file.
void add_experts(const DecoderSpec& decoder, const Parameter& parameter, const BaseWeights& weights,
                 const Encoder& encoder, File& file);

}  // namespace burnish::gguf
