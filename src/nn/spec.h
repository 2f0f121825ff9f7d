// A decoder as plain data. Model families differ only in these values.
#pragma once

#include <compare>
#include <cstdint>
#include <set>
#include <utility>
#include <vector>

#include "ops/ops.h"

namespace burnish {

struct RopeSpec {
  std::vector<float> inverse_frequencies;  ///< [head size / 2]; the angle is position * inverse frequency.
  float scale = 1;                         ///< Multiplies the cosines and sines.

  bool operator==(const RopeSpec&) const = default;
};

struct AttentionSpec {
  int64_t query_heads = 0;
  int64_t key_heads = 0;
  int64_t head_size = 0;
  int64_t window = op::kNoWindow;  ///< How many keys a query sees, its own included.
  float scale = 1;                 ///< Multiplies the scores.
  size_t rope = 0;                 ///< Index into DecoderSpec::ropes.
  bool qk_norm = false;            ///< An RMSNorm on each query and key head, before RoPE.
  bool qkv_bias = false;
  bool output_bias = false;
};

struct MlpSpec {
  int64_t width = 0;
  op::Activation activation = op::Activation::Silu;
  bool bias = false;
};

struct LayerSpec {
  AttentionSpec attention;
  MlpSpec mlp;
  bool post_norms = false;  ///< An RMSNorm on each branch's result, before it joins the residual stream.
};

struct DecoderSpec {
  int64_t vocabulary = 0;
  int64_t width = 0;
  float embedding_scale = 1;
  bool tied_head = false;
  float norm_epsilon = 0;
  float norm_gain_offset = 0;  ///< Added to every stored gain.
  std::vector<RopeSpec> ropes;
  std::vector<LayerSpec> layers;
};

enum class Part : uint8_t {
  Embedding,
  AttentionNorm,  ///< Before attention.
  Query,
  Key,
  Value,
  QueryNorm,
  KeyNorm,
  Output,
  AttentionPostNorm,
  MlpNorm,  ///< Before the MLP.
  Gate,
  Up,
  Down,
  MlpPostNorm,
  FinalNorm,
  Head,  ///< Absent if the head is tied.
};

/// The parts that can take an adapter.
inline constexpr Part kProjections[] = {Part::Query, Part::Key, Part::Value, Part::Output,
                                        Part::Gate,  Part::Up,  Part::Down};

inline constexpr int kNoLayer = -1;

/// One module of a decoder.
struct Site {
  int layer = kNoLayer;
  Part part = Part::Embedding;

  auto operator<=>(const Site&) const = default;
};

/// A quantised projection has no Weight, but the vectors from Codes on, which op::Decode describes.
enum class Role : uint8_t {
  Weight,
  Bias,
  LoraA,
  LoraB,
  Codes,
  CodeValues,
  Scales,
  ScaleValues,
  ScaleScales,
  ScaleOffset
};

using ParameterId = std::pair<Site, Role>;

/// The projection at `site` computes W x + scale * B A dropout(x).
struct AdapterSpec {
  Site site;
  int64_t rank = 0;
  float scale = 1;
};

/// A frozen projection that is held as codes.
struct QuantizedSpec {
  Site site;
  op::Quantization format;
};

/// Everything that fixes what a Decoder holds and computes.
struct ModelSpec {
  DecoderSpec decoder;
  std::vector<AdapterSpec> adapters;
  float dropout = 0;         ///< On the adapters' inputs, in training.
  DType dtype = DType::F32;  ///< Of frozen matrices and activations: fp32 or bf16.
  std::vector<QuantizedSpec> quantized;
  bool fp8 = false;  ///< The frozen projections multiply in FP8. It needs bf16, and no quantised projection.
  std::set<ParameterId> trained;  ///< Weights and biases of the model's own. It needs no `quantized` and no `fp8`.

  /// Null if the projection is not quantised.
  const op::Quantization* format_of(Site site) const {
    for (const QuantizedSpec& spec : quantized) {
      if (spec.site == site) return &spec.format;
    }
    return nullptr;
  }
};

}  // namespace burnish
