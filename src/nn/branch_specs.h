// The kinds of branch that a block can add to the residual stream, as plain data. Each lists its projections in the
// order in which they run.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "nn/path.h"
#include "ops/ops.h"

namespace burnish {

/// A matrix of a branch.
struct Projection {
  Site site;
  int64_t outputs = 0;
  int64_t inputs = 0;
  bool has_bias = false;
  bool is_router = false;     ///< Rounding would change its choices, so it is never quantised, nor adapted.
  int64_t experts = 1;        ///< So many matrices of that shape lie one below another.
  bool inputs_first = false;  ///< Each of them is stored as [inputs, outputs], unless it is in MXFP4.
};

/// RMSNorms on the queries and on the keys, before RoPE.
enum class QkNorm : uint8_t { None, EachHead, AllHeads };

/// Multi-head latent attention. Queries come through a narrow vector with a norm, and so do keys and values. The end
/// of each head turns, and that part of the key is the same for all heads.
struct LatentSpec {
  int64_t query_rank = 0;
  int64_t key_rank = 0;
  int64_t rotated = 0;
  bool adjacent_pairs = false;  ///< RoPE pairs neighbours, not the two halves.
  float norm_epsilon = 0;

  Path query_down{"self_attn.q_a_proj"};
  Path query_norm{"self_attn.q_a_layernorm", Path::Kind::Norm};
  Path query_up{"self_attn.q_b_proj"};
  Path key_down{"self_attn.kv_a_proj_with_mqa"};  ///< The narrow vector, and then the rotated part.
  Path key_norm{"self_attn.kv_a_layernorm", Path::Kind::Norm};
  Path key_up{"self_attn.kv_b_proj"};  ///< For each head the rest of its key, and then its value.

  bool operator==(const LatentSpec&) const = default;
};

struct AttentionSpec {
  int64_t query_heads = 0;
  int64_t key_heads = 0;
  int64_t head_size = 0;
  int64_t window = op::kNoWindow;  ///< How many keys a query sees, its own included.
  float scale = 1;                 ///< Multiplies the scores.
  size_t rope = 0;                 ///< Index into DecoderSpec::ropes.
  QkNorm qk_norm = QkNorm::None;
  bool qkv_bias = false;
  bool output_bias = false;
  Path sinks;

  bool value_norm = false;       ///< Each head of the values is normalised, without a gain.
  bool keys_are_values = false;  ///< Before their norms, which it needs.
  bool shares_keys = false;      ///< Later layers read its finished keys and values.
  int keys_from = kNoLayer;      ///< If it is one of those, the layer that makes them.
  /// The queries' projection gives a gate after each head, and the head's output is multiplied by its sigmoid.
  bool is_gated = false;
  std::optional<LatentSpec> latent;  ///< It takes the place of `qkv`.

  /// Three modules, of which those that the layer does not need are left out; or one that holds queries, keys and
  /// values and has one adapter.
  std::vector<Path> qkv = {paths::kQuery, paths::kKey, paths::kValue};
  Path query_norm = paths::kQueryNorm;
  Path key_norm = paths::kKeyNorm;
  Path output = paths::kOutput;

  int64_t query_width() const { return query_heads * head_size; }
  int64_t key_width() const { return key_heads * head_size; }
  bool slides() const { return window != op::kNoWindow; }
  bool makes_keys() const { return keys_from == kNoLayer; }

  std::vector<Projection> projections(int layer, int64_t stream_width) const;
  bool operator==(const AttentionSpec&) const = default;
};

/// Gated DeltaNet: op::DeltaRule on convolved queries, keys and values, and then a gated norm on each head.
struct DeltaNetSpec {
  int64_t key_heads = 0;
  int64_t value_heads = 0;
  int64_t key_size = 0;
  int64_t value_size = 0;
  int64_t taps = 0;

  Path qkv{"linear_attn.in_proj_qkv"};
  Path gate{"linear_attn.in_proj_z"};
  Path strength{"linear_attn.in_proj_b"};
  Path decay{"linear_attn.in_proj_a"};
  Path filter{"linear_attn.conv1d", Path::Kind::Filter};
  Path log_rates{"linear_attn.A_log", Path::Kind::Vector};
  Path decay_bias{"linear_attn.dt_bias", Path::Kind::Vector};
  Path norm{"linear_attn.norm", Path::Kind::PlainNorm};
  Path output{"linear_attn.out_proj"};

  int64_t key_width() const { return key_heads * key_size; }
  int64_t value_width() const { return value_heads * value_size; }
  int64_t qkv_width() const { return 2 * key_width() + value_width(); }

  std::vector<Projection> projections(int layer, int64_t stream_width) const;
  bool operator==(const DeltaNetSpec&) const = default;
};

/// output(C * convolve(B * u)), where B, C and u are the thirds of input(x).
struct ConvolutionSpec {
  int64_t taps = 0;

  Path input{"conv.in_proj"};
  Path filter{"conv.conv", Path::Kind::Filter};
  Path output{"conv.out_proj"};

  std::vector<Projection> projections(int layer, int64_t stream_width) const;
  bool operator==(const ConvolutionSpec&) const = default;
};

/// down(activation(gate(x)) * up(x))
struct MlpSpec {
  int64_t width = 0;
  op::Activation activation = op::Activation::Silu;
  bool bias = false;

  std::vector<Path> gate_up = {paths::kGate, paths::kUp};  ///< Two modules, or one.
  Path down = paths::kDown;

  std::vector<Projection> projections(int layer, int64_t stream_width) const;
  bool operator==(const MlpSpec&) const = default;
};

/// An MLP that every token takes, beside its experts: sigmoid(gate(x)) * post_norm(mlp(norm(x))). Any of the three
/// modules around it may be absent.
struct SharedExpertSpec {
  MlpSpec mlp;
  Path gate;
  Path norm;
  Path post_norm;

  bool operator==(const SharedExpertSpec&) const = default;
};

/// Many MLPs, of which a router chooses a few for each token.
struct ExpertsSpec {
  int64_t count = 0;
  int64_t chosen = 0;
  int64_t width = 0;  ///< Of each.
  op::Activation activation = op::Activation::Silu;
  bool bias = false;         ///< The router's too.
  bool among_chosen = true;  ///< As in op::Route, like the next five.
  op::Scoring scoring = op::Scoring::Softmax;
  float logit_scale = 1;
  float weight_scale = 1;
  Path choice_bias;
  Path expert_scales;
  bool is_clamped = false;    ///< The GLU is op::ClampedGlu. Otherwise gates are the first half of the outputs.
  bool inputs_first = false;  ///< As in Projection.

  Path router = paths::kRouter;
  Path gate_up = paths::kExpertGateUp;
  Path down = paths::kExpertDown;
  /// Norms for the router's input alone, the experts' input alone, and their weighted sum. Any may be absent.
  Path router_norm;
  Path norm;
  Path post_norm;
  std::optional<SharedExpertSpec> shared;

  /// The router's, the experts' two, and then the shared expert's, with its gate last.
  std::vector<Projection> projections(int layer, int64_t stream_width) const;
  bool operator==(const ExpertsSpec&) const = default;
};

/// output(activation(gate(x)) * p), where p is the token's embedding for this layer; see PerLayerEmbedding.
struct PerLayerInputSpec {
  int64_t width = 0;  ///< The same in every layer.
  op::Activation activation = op::Activation::GeluTanh;

  Path gate{"per_layer_input_gate"};
  Path output{"per_layer_projection"};

  std::vector<Projection> projections(int layer, int64_t stream_width) const;
  bool operator==(const PerLayerInputSpec&) const = default;
};

}  // namespace burnish
