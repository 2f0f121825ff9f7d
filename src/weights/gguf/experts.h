#pragma once

#include "weights/base_weights.h"
#include "weights/gguf/rows.h"

namespace burnish::gguf {

/// Adds the experts' weights or biases: gate, up and down are each one tensor [experts, outputs, inputs]. Experts in
/// MXFP4 keep their codes, whatever the file's quantisation. `weights` must outlive the file.
void add_experts(const DecoderSpec& decoder, const Parameter& parameter, const BaseWeights& weights, int threads,
                 File& file);

}  // namespace burnish::gguf
