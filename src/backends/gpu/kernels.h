#pragma once

#include "backends/gpu/gpu_backend.h"

namespace burnish::gpu {

/// Where an op runs.
struct Call {
  GpuBackend& backend;
  std::byte* workspace;
  Tier tier = Tier::Vendor;

  Stream stream() const { return backend.stream(); }
  bool uses_tiles() const { return backend.uses_tiles(tier); }
};

/// On the platform's library, or else on a portable kernel. It may use the first kProductWorkspace of the workspace.
void multiply(const Call& call, Product product);

void run(const Call& call, const op::Zero& op);
void run(const Call& call, const op::Copy& op);
void run(const Call& call, const op::Add& op);
void run(const Call& call, const op::Rearrange& op);
void run(const Call& call, const op::Decode& op);
void run(const Call& call, const op::EncodeBytes& op);
void run(const Call& call, const op::DecodeBytes& op);
void run(const Call& call, const op::ByteProduct& op);
void run(const Call& call, const op::QuantizedProduct& op);
void run(const Call& call, const op::FillRandom& op);
void run(const Call& call, const op::GatherRows& op);
void run(const Call& call, const op::AddNorm& op);
void run(const Call& call, const op::NormBackward& op);
void run(const Call& call, const op::HeadNorm& op);
void run(const Call& call, const op::HeadNormBackward& op);
void run(const Call& call, const op::StageAdapters& op);
void run(const Call& call, const op::Linear& op);
void run(const Call& call, const op::LinearBackward& op);
void run(const Call& call, const op::RowNorms& op);
void run(const Call& call, const op::ScaleColumns& op);
void run(const Call& call, const op::Rope& op);
void run(const Call& call, const op::RopeBackward& op);
void run(const Call& call, const op::Attention& op);
void run(const Call& call, const op::AttentionBackward& op);
void run(const Call& call, const op::GatherTokens& op);
void run(const Call& call, const op::FusedLinear& op);
void run(const Call& call, const op::AppendToCache& op);
void run(const Call& call, const op::PagedAttention& op);
void run(const Call& call, const op::ChooseTokens& op);
void run(const Call& call, const op::Convolve& op);
void run(const Call& call, const op::ConvolveBackward& op);
void run(const Call& call, const op::DeltaRule& op);
void run(const Call& call, const op::DeltaRuleBackward& op);
void run(const Call& call, const op::Glu& op);
void run(const Call& call, const op::GluBackward& op);
void run(const Call& call, const op::Route& op);
void run(const Call& call, const op::RouteBackward& op);
void run(const Call& call, const op::ExpertLinear& op);
void run(const Call& call, const op::ExpertGradient& op);
void run(const Call& call, const op::ClampedGlu& op);
void run(const Call& call, const op::ClampedGluBackward& op);
void run(const Call& call, const op::MixRows& op);
void run(const Call& call, const op::MixRowsBackward& op);
void run(const Call& call, const op::CrossEntropy& op);
void run(const Call& call, const op::LayerNorm& op);
void run(const Call& call, const op::LayerNormBackward& op);
void run(const Call& call, const op::Gelu& op);
void run(const Call& call, const op::GeluBackward& op);
void run(const Call& call, const op::Clamp& op);
void run(const Call& call, const op::ClampBackward& op);
void run(const Call& call, const op::Standardize& op);
void run(const Call& call, const op::WeightGradient& op);
void run(const Call& call, const op::ScatterRows& op);
void run(const Call& call, const op::SumRows& op);
void run(const Call& call, const op::Sum& op);
void run(const Call& call, const op::AdamW& op);
void run(const Call& call, const op::PoLora& op);

int64_t linear_workspace(const op::Linear& op, bool uses_tiles, int multiprocessors);
int64_t glu_workspace(const op::Glu& op, int multiprocessors);
int64_t glu_workspace(const op::GluBackward& op, int multiprocessors);
int64_t convolve_workspace(const op::ConvolveBackward& op);
int64_t delta_rule_workspace(const op::DeltaRule& op, bool uses_tiles);
int64_t delta_rule_workspace(const op::DeltaRuleBackward& op, bool uses_tiles);
int64_t encode_workspace(const op::EncodeBytes& op);
int64_t quantized_workspace(const op::QuantizedProduct& op);
int64_t route_workspace(const op::Route& op);
int64_t fused_workspace(const op::FusedLinear& op);
int64_t paged_workspace(const op::PagedAttention& op, int multiprocessors);
int64_t sum_rows_workspace(const op::SumRows& op);
int64_t polora_workspace(const op::PoLora& op);

/// Whether the GLU's kernel for the matrix cores takes these adapters. If so, forward takes its own too.
bool takes_adapters(const op::GluBackward& op);

/// The largest key or value of a delta rule, and the columns of its state that a block takes on the matrix units.
inline constexpr int kMaxStateSize = 128;
inline constexpr int kSweptColumns = 64;

/// As Backend::unsupported_reason.
std::string unsupported_shape(const op::DeltaRule& op);
std::string unsupported_shape(const op::FusedLinear& op, const GpuTraits& traits);

inline bool has_tiled_shape(const op::DeltaRule& op) {
  return op.key.dtype == DType::BF16 && op.key_size > 32 && op.value_size() % kSweptColumns == 0;
}

/// op::Sum keeps one fp32 for each of up to this many blocks.
inline constexpr int kSumBlocks = 1024;

inline constexpr int kMaxHeadSize = 512;

/// Whether attention can run on the matrix units, whose kernels fill a head up with zeros to 64, 128, 256 or 512
/// values. Those that look ahead stop at 256, and they alone write a head that ends within a tile of 16, as a tower's
/// head of 72 does.
inline bool has_tiled_shape(const op::Attention& op) {
  const bool has_kernel = op.ahead ? op.head_size <= kMaxHeadSize / 2 : op.head_size % 16 == 0;
  return op.query.dtype == DType::BF16 && op.head_size > 32 && has_kernel;
}

/// For paged attention, a block's 64 rows must also hold all the query heads that share a key head.
inline bool has_tiled_shape(const op::PagedAttention& op) {
  return op.query.dtype == DType::BF16 && op.head_size > 32 && op.head_size <= 256 && op.group() <= 64;
}

}  // namespace burnish::gpu
