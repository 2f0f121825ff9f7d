// A model as plain data: a decoder, and what a run adds to it or changes in it.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "nn/decoder_spec.h"

namespace burnish {

/// A quantised projection has no Weight, but the vectors from Codes on, which op::Decode describes; in MXFP4,
/// Codes and Exponents. The numbers pick random numbers, and so are part of what a seed means.
enum class Role : uint8_t {
  Weight,
  Bias,
  LoraA,
  LoraB,
  Magnitudes,  ///< DoRA's.
  TokenRows,   ///< The trained rows of an embedding or head that is otherwise frozen.
  Codes,
  CodeValues,
  Scales,
  ScaleValues,
  ScaleScales,
  ScaleOffset,
  Exponents,
};

using ParameterId = std::pair<Site, Role>;

/// The projection at `site` computes W x + scale * B A dropout(x). Each expert has an A and a B of its own.
struct AdapterSpec {
  Site site;
  int64_t rank = 0;
  float scale = 1;

  bool operator==(const AdapterSpec&) const = default;
};

/// A frozen projection that is held as codes.
struct QuantizedSpec {
  Site site;
  op::Quantization format;

  bool operator==(const QuantizedSpec&) const = default;
};

/// Everything that fixes what a Decoder holds and computes.
struct ModelSpec {
  DecoderSpec decoder;
  std::vector<AdapterSpec> adapters;
  float dropout = 0;         ///< On the adapters' inputs, in training.
  DType dtype = DType::F32;  ///< Of frozen matrices and activations: fp32 or bf16.
  std::vector<QuantizedSpec> quantized;
  /// FP8 and INT8 are for the projections, apart from the experts, and need bf16.
  ProductFormat products = ProductFormat::Bf16;
  std::set<ParameterId> trained;  ///< Weights and biases of the model's own. It needs no `quantized`.
  /// If false, the `trained` ones have no fp32 copy, and updates are rounded stochastically. That needs bf16, and no
  /// adapter.
  bool master_weights = true;
  bool mxfp4 = false;  ///< The experts' matrices, which must be frozen.
  bool dora = false;   ///< Every adapter is DoRA's. It needs no products in bytes, and no adapter on experts.
  std::map<Path, std::vector<int32_t>> trained_tokens;  ///< Of the embedding or the head.
  /// A matrix keeps to `dtype` if inputs * outputs / (inputs + outputs) is below this. Bytes save time in proportion to
  /// the product, and encoding them takes time in proportion to the sum.
  int64_t narrowest_bytes = 0;

  bool operator==(const ModelSpec&) const = default;

  bool has_quantized_experts() const {
    return std::ranges::any_of(quantized, &Site::is_of_experts, &QuantizedSpec::site);
  }

  /// transformers rounds an embedding's scale to the weights' type, and the models were trained so: sqrt(2560) is 50.5
  /// in bf16.
  float rounded(float scale) const { return dtype == DType::BF16 ? to_float(to_bfloat16(scale)) : scale; }

  /// Of the table of per-layer embeddings, if that is only read, and so could lie in the host's memory; otherwise 0.
  int64_t frozen_table_bytes() const {
    const bool is_trained = trained.contains({{.path = paths::kPerLayerTable}, Role::Weight});
    return is_trained ? 0 : decoder.vocabulary * decoder.per_layer_columns() * size_of(dtype);
  }

  /// Null if the projection is not quantised.
  const op::Quantization* format_of(Site site) const {
    for (const QuantizedSpec& spec : quantized) {
      if (spec.site == site) return &spec.format;
    }
    return nullptr;
  }
};

}  // namespace burnish
