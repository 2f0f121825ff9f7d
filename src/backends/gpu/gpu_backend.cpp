#include "backends/gpu/gpu_backend.h"

#include <algorithm>
#include <vector>

#include "backends/gpu/kept_scores.h"
#include "backends/gpu/kernels.h"
#include "backends/gpu/vocabulary.h"
#include "ops/int8.h"

namespace burnish::gpu {
namespace {

constexpr const char* kFp16Kernel = "the fp16 kernel";

std::string unsupported_width(int64_t width) { return width % kChunk == 0 ? "" : "widths that are multiples of 8"; }

std::string unsupported_head(int64_t size) {
  return size > kMaxHeadSize ? "a head size of up to 512" : unsupported_width(size);
}

template <typename... Typed>
bool is_one_of(std::string_view name) {
  return ((name == Typed::kName) || ...);
}

/// An op's kernels, from the first choice to the plainest.
std::vector<Tier> tiers_for(std::string_view name, bool has_library, const GpuTraits& traits) {
  using enum Tier;
  if (is_one_of<op::Linear, op::LinearBackward, op::QuantizedProduct>(name))
    return has_library ? std::vector{Vendor, LibraryAlone, Tiled, Plain} : std::vector{Vendor, Tiled, Plain};
  if (is_one_of<op::Attention, op::AttentionBackward, op::ExpertLinear, op::ExpertGradient, op::WeightGradient>(name))
    return {Vendor, Tiled, Plain};
  if (is_one_of<op::DeltaRule, op::DeltaRuleBackward, op::PagedAttention>(name)) return {Vendor, Plain};
  if (is_one_of<op::CrossEntropy>(name)) return {Vendor, Plain};
  if (is_one_of<op::ByteProduct>(name))
    return traits.has(ProductFormat::Fp8) ? std::vector{Vendor, LibraryAlone, Tiled}
                                          : std::vector{Vendor, LibraryAlone};
  return {Vendor};
}

}  // namespace

bool GpuBackend::uses_library(Tier tier, const op::ByteProduct& op) const {
  return op.left.format == ProductFormat::Fp8 && uses_library(tier) && library()->multiplies_fp8();
}

std::string GpuBackend::unsupported_bytes(const op::ByteProduct& op) const {
  const bool is_fp8 = op.left.format == ProductFormat::Fp8;
  if (!traits_.has(op.left.format) && !uses_library(Tier::Vendor, op))
    return is_fp8 ? "an NVIDIA GPU from sm_89, and code that was built for it" : "an NVIDIA GPU, or one of RDNA 2";
  const Tensor& codes = op.right.codes;
  if (codes.rows % op::kByteMultiple != 0 || codes.columns % op::kByteMultiple != 0)
    return "widths that are multiples of 16";
  return is_fp8 || codes.columns <= kLongestInt8Sum ? "" : "widths, and passes that train weights, of up to 131,072";
}

// Backward ops have the shapes of their forward ops, and the projections those of the ops around them.
std::string GpuBackend::unsupported_reason(const Op& op) const {
  if (const auto* gather = std::get_if<op::GatherRows>(&op)) return unsupported_width(gather->output.columns);
  if (const auto* norm = std::get_if<op::AddNorm>(&op)) return unsupported_width(norm->input.columns);
  if (const auto* norm = std::get_if<op::LayerNorm>(&op)) return unsupported_width(norm->input.columns);
  if (const auto* gelu = std::get_if<op::Gelu>(&op)) return unsupported_width(gelu->input.columns);
  if (const auto* clamp = std::get_if<op::Clamp>(&op)) return unsupported_width(clamp->input.columns);
  if (const auto* standardize = std::get_if<op::Standardize>(&op)) return unsupported_width(standardize->input.columns);
  if (const auto* glu = std::get_if<op::Glu>(&op)) return unsupported_width(glu->gate.columns);
  if (const auto* glu = std::get_if<op::GluBackward>(&op); glu != nullptr && glu->down.d_hidden) {
    // Once the adapters' own kernels have been given up, this one is not trusted either.
    const bool has_tiles = uses_tiles(tier_of(op::Linear{})) && uses_tiles(tier_of(op::LinearBackward{}));
    if (!has_tiles || !takes_adapters(*glu)) return "matrix cores, bf16 and low ranks for its adapters";
  }
  if (const auto* glu = std::get_if<op::ClampedGlu>(&op)) return unsupported_width(glu->output.columns);
  if (const auto* add = std::get_if<op::Add>(&op)) return unsupported_width(add->target.columns);
  if (const auto* convolve = std::get_if<op::Convolve>(&op)) return unsupported_width(convolve->input.columns);
  if (const auto* rule = std::get_if<op::DeltaRule>(&op)) return unsupported_shape(*rule);
  if (const auto* sum = std::get_if<op::SumRows>(&op); sum != nullptr && sum->normed && !sum->norms)
    return unsupported_width(sum->total.columns);
  if (const auto* attention = std::get_if<op::AttentionBackward>(&op))
    return unsupported_width(attention->d_sinks.columns);
  if (const auto* stage = std::get_if<op::StageAdapters>(&op)) {
    if (stage->low_rank.a.size() + stage->low_rank.b.size() > INT32_MAX) return "a smaller rank";
  }
  if (const auto* decode = std::get_if<op::DecodeBytes>(&op))
    return decode->output.codes.columns % op::kByteMultiple == 0 ? "" : "widths that are multiples of 16";
  if (const auto* product = std::get_if<op::ByteProduct>(&op)) return unsupported_bytes(*product);
  if (const auto* attention = std::get_if<op::Attention>(&op)) return unsupported_head(attention->head_size);
  if (const auto* paged = std::get_if<op::PagedAttention>(&op)) return unsupported_head(paged->head_size);
  if (const auto* fused = std::get_if<op::FusedLinear>(&op)) return unsupported_shape(*fused, traits_);
  if (const auto* rearrange = std::get_if<op::Rearrange>(&op)) return unsupported_width(rearrange->output.columns);
  if (const auto* norm = std::get_if<op::HeadNorm>(&op)) return unsupported_head(norm->head_size);
  if (const auto* rope = std::get_if<op::Rope>(&op)) {
    if (rope->rotations.columns % (2 * kChunk) != 0 || rope->unrotated % (2 * kChunk) != 0 ||
        rope->head_size() > kMaxHeadSize) {
      return "a head size that is a multiple of 16, up to 512" +
             std::string(rope->unrotated > 0 ? ", and so its rotated part" : "");
    }
  }
  return {};
}

int64_t GpuBackend::workspace(const Op& op) const {
  if (const op::Linear* linear = linear_of(op))
    return linear_workspace(*linear, uses_tiles(tier_of(op)), traits_.multiprocessors);
  if (const auto* attention = std::get_if<op::AttentionBackward>(&op)) {
    const bool is_tiled = uses_tiles(tier_of(op)) && has_tiled_shape(attention->forward);
    const int64_t own = is_tiled ? KeptScores::workspace(*attention) : attention->forward.log_sum_exp.bytes();
    if (!attention->forward.ahead) return own;
    // A plan for passes with images must also hold for those without, which may run on another kernel.
    op::AttentionBackward causal = *attention;
    causal.forward.ahead = {};
    return std::max(own, workspace(causal));
  }
  if (const auto* glu = std::get_if<op::Glu>(&op)) return glu_workspace(*glu, traits_.multiprocessors);
  if (const auto* glu = std::get_if<op::GluBackward>(&op)) return glu_workspace(*glu, traits_.multiprocessors);
  if (const auto* convolve = std::get_if<op::ConvolveBackward>(&op)) return convolve_workspace(*convolve);
  if (const auto* rule = std::get_if<op::DeltaRule>(&op)) return delta_rule_workspace(*rule, uses_tiles(tier_of(op)));
  if (const auto* rule = std::get_if<op::DeltaRuleBackward>(&op))
    return delta_rule_workspace(*rule, uses_tiles(tier_of(op)));
  if (const auto* encode = std::get_if<op::EncodeBytes>(&op)) return encode_workspace(*encode);
  if (const auto* product = std::get_if<op::QuantizedProduct>(&op)) return quantized_workspace(*product);
  if (const auto* route = std::get_if<op::Route>(&op)) return route_workspace(*route);
  if (const auto* fused = std::get_if<op::FusedLinear>(&op)) return fused_workspace(*fused);
  if (const auto* paged = std::get_if<op::PagedAttention>(&op)) return paged_workspace(*paged, traits_.multiprocessors);
  if (const auto* choice = std::get_if<op::ChooseTokens>(&op)) return choice->logits.size();
  if (const auto* sum = std::get_if<op::SumRows>(&op)) return sum_rows_workspace(*sum);
  if (const auto* polora = std::get_if<op::PoLora>(&op)) return polora_workspace(*polora);
  if (std::holds_alternative<op::ByteProduct>(op) || std::holds_alternative<op::WeightGradient>(op))
    return kProductWorkspace;
  return std::holds_alternative<op::Sum>(op) ? kSumBlocks * size_of(DType::F32) : 0;
}

void GpuBackend::run(const Op& op, std::span<std::byte> workspace) {
  std::visit([&](const auto& typed) { gpu::run({*this, workspace.data(), tier_of(op)}, typed); }, op);
}

Tier GpuBackend::tier_of(const Op& op) const {
  const auto found = tiers_.find(name_of(op));
  return found == tiers_.end() ? Tier::Vendor : found->second;
}

std::string_view GpuBackend::product_kernel_name(Tier tier, bool is_bf16, bool has_adapters) const {
  const bool has_tiles = is_bf16 && uses_tiles(tier);
  if (is_bf16 && uses_fp16(tier))
    return has_tiles && has_adapters ? "the fp16 kernel with the adapters' kernel" : kFp16Kernel;
  if (!uses_library(tier)) return has_tiles ? "the matrix-core kernel" : "the plain kernel";
  return has_tiles && has_adapters ? "the library with the adapters' kernel" : library()->name();
}

std::string_view GpuBackend::kernel_name(const Op& op) const {
  const Tier tier = tier_of(op);
  const auto portable = [&](bool has_tiles) {
    return has_tiles && uses_tiles(tier) ? "the matrix-core kernel" : "the plain kernel";
  };
  if (const op::Attention* attention = attention_of(op)) return portable(has_tiled_shape(*attention));
  if (const auto* rule = std::get_if<op::DeltaRule>(&op)) return portable(has_tiled_shape(*rule));
  if (const auto* rule = std::get_if<op::DeltaRuleBackward>(&op)) return portable(has_tiled_shape(rule->forward));
  if (const auto* paged = std::get_if<op::PagedAttention>(&op)) return portable(has_tiled_shape(*paged));
  const auto of_experts = [&](bool is_bf16) { return is_bf16 && uses_fp16(tier) ? kFp16Kernel : portable(is_bf16); };
  if (const auto* experts = std::get_if<op::ExpertLinear>(&op)) return of_experts(experts->input.dtype == DType::BF16);
  if (const auto* experts = std::get_if<op::ExpertGradient>(&op)) return of_experts(experts->left.dtype == DType::BF16);
  if (const op::Linear* linear = linear_of(op))
    return product_kernel_name(tier, linear->input.dtype == DType::BF16, static_cast<bool>(linear->hidden));
  if (const auto* gradient = std::get_if<op::WeightGradient>(&op))
    return product_kernel_name(tier, gradient->input.dtype == DType::BF16, false);
  if (std::holds_alternative<op::QuantizedProduct>(op)) return product_kernel_name(tier, true, false);
  if (const auto* product = std::get_if<op::ByteProduct>(&op); product != nullptr && uses_library(tier, *product))
    return library()->name();
  return Backend::kernel_name(op);
}

bool GpuBackend::use_plainer_kernel(std::string_view op) {
  const std::vector<Tier> tiers = tiers_for(op, library() != nullptr, traits_);
  Tier& tier = tiers_.try_emplace(std::string(op), Tier::Vendor).first->second;
  if (tier == tiers.back()) return false;
  tier = *std::ranges::upper_bound(tiers, tier);
  return true;
}

}  // namespace burnish::gpu
