// A decoder as plain data. Model families differ only in these values.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "ops/ops.h"

namespace burnish {

struct RopeSpec {
  std::vector<float> inverse_frequencies;  ///< One for each pair that turns; the angle is position times this.
  float scale = 1;                         ///< Multiplies the cosines and sines.
  std::vector<float> long_frequencies;     ///< If any, they serve the samples that are longer than `longest_short`.
  int64_t longest_short = op::kNoWindow;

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
  bool sinks = false;
  bool is_fused = false;  ///< Queries, keys and values are one module, with one adapter.
};

struct ExpertsSpec {
  int64_t count = 0;
  int64_t chosen = 0;         ///< By each token.
  bool among_chosen = true;   ///< As in op::Route.
  bool is_clamped = false;    ///< The GLU is op::ClampedGlu. Otherwise gates are the first half of the outputs.
  bool inputs_first = false;  ///< Each unquantised matrix is [inputs, outputs].
};

struct MlpSpec {
  int64_t width = 0;
  op::Activation activation = op::Activation::Silu;
  bool bias = false;
  bool is_fused = false;  ///< Gate and up are one module, with one adapter.
  ExpertsSpec experts;    ///< If there are any, each is such an MLP.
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

/// The numbers of parts and roles pick random numbers, and so are part of what a seed means.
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
  QueryKeyValue,
  GateUp,
  Sinks,
  Router,
  ExpertGateUp,
  ExpertDown,
};

constexpr bool is_of_experts(Part part) { return part == Part::ExpertGateUp || part == Part::ExpertDown; }

constexpr bool is_norm(Part part) {
  using enum Part;
  return part == AttentionNorm || part == QueryNorm || part == KeyNorm || part == AttentionPostNorm ||
         part == MlpNorm || part == MlpPostNorm || part == FinalNorm;
}

inline constexpr int kNoLayer = -1;

/// One module of a decoder.
struct Site {
  int layer = kNoLayer;
  Part part = Part::Embedding;

  auto operator<=>(const Site&) const = default;
};

/// A quantised projection has no Weight, but the vectors from Codes on, which op::Decode describes; in MXFP4,
/// Codes and Exponents.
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
  bool fp8 = false;               ///< The projections multiply in FP8, apart from the experts. It needs bf16.
  std::set<ParameterId> trained;  ///< Weights and biases of the model's own. It needs no `quantized`.
  /// If false, the `trained` ones have no fp32 copy, and updates are rounded stochastically. That needs bf16, and no
  /// adapter.
  bool master_weights = true;
  bool mxfp4 = false;  ///< The experts' matrices, which must be frozen.
  bool dora = false;   ///< Every adapter is DoRA's. It needs no `fp8`, and no adapter on experts.
  std::map<Part, std::vector<int32_t>> trained_tokens;  ///< Of the embedding or the head.

  /// Null if the projection is not quantised.
  const op::Quantization* format_of(Site site) const {
    for (const QuantizedSpec& spec : quantized) {
      if (spec.site == site) return &spec.format;
    }
    return nullptr;
  }
};

}  // namespace burnish
