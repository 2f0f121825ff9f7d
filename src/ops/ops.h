// Everything that a back end computes. Each op is a plain struct that states its formula, and describes itself
// as description.h says. To add one, write its struct and name it in `Op`; the compiler lists the back ends that lack
// it.
//
// Tensors have the run's compute type, fp32 or bf16, unless a comment says otherwise; the arithmetic inside an op is
// at least fp32. Any matrix may have a stride wider than its columns. `d_x` is the gradient of the loss by `x`. A
// backward op holds its forward op, whose tensors still have the values that they had then.
#pragma once

#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "ops/attention_ops.h"
#include "ops/expert_ops.h"
#include "ops/generation_ops.h"
#include "ops/linear_ops.h"
#include "ops/narrow_ops.h"
#include "ops/recurrent_ops.h"
#include "ops/row_ops.h"
#include "ops/tower_ops.h"
#include "ops/update_ops.h"

namespace burnish {

using Op =
    std::variant<op::Zero, op::Copy, op::Add, op::Rearrange, op::FillRandom, op::GatherRows, op::AddNorm,
                 op::NormBackward, op::HeadNorm, op::HeadNormBackward, op::Decode, op::EncodeBytes, op::DecodeBytes,
                 op::ByteProduct, op::QuantizedProduct, op::StageAdapters, op::Linear, op::LinearBackward, op::RowNorms,
                 op::ScaleColumns, op::Rope, op::RopeBackward, op::Attention, op::AttentionBackward, op::GatherTokens,
                 op::FusedLinear, op::AppendToCache, op::PagedAttention, op::ChooseTokens, op::Convolve,
                 op::ConvolveBackward, op::DeltaRule, op::DeltaRuleBackward, op::Glu, op::GluBackward, op::Route,
                 op::RouteBackward, op::ExpertLinear, op::ExpertGradient, op::ClampedGlu, op::ClampedGluBackward,
                 op::MixRows, op::MixRowsBackward, op::CrossEntropy, op::LayerNorm, op::LayerNormBackward, op::Gelu,
                 op::GeluBackward, op::Clamp, op::ClampBackward, op::Standardize, op::WeightGradient, op::ScatterRows,
                 op::SumRows, op::Sum, op::AdamW, op::PoLora>;

/// "linear_backward" and so on.
std::string_view name_of(const Op& op);
std::span<const std::string_view> op_names();

/// For the name of a backward op, that of its forward op. Any other name is returned as it is.
std::string_view forward_name(std::string_view name);

/// The op itself, or the forward op that it holds, if that is a Linear; otherwise null.
const op::Linear* linear_of(const Op& op);

/// The same for an Attention.
const op::Attention* attention_of(const Op& op);

/// The tensors that an op writes.
std::vector<Tensor> results_of(const Op& op);

/// Every tensor of an op, absent ones included. The op's adapters, to which it only points, are first moved to
/// `adapters`, so that their tensors can be changed too.
std::vector<Tensor*> tensors_of(Op& op, std::vector<op::Adapter>& adapters);

}  // namespace burnish
