#pragma once

#include "backends/cpu/scratch.h"
#include "backends/cpu/team.h"
#include "ops/ops.h"

namespace burnish::cpu {

/// What an op may use beside its own tensors.
struct Resources {
  Team team;
  Scratch scratch;
  bool bf16_products = false;
};

/// How many floats of workspace an op needs.
template <typename AnyOp>
int64_t workspace_floats(const AnyOp& /*op*/, const Team& /*team*/) {
  return 0;
}
int64_t workspace_floats(const op::Linear& op, const Team& team);
int64_t workspace_floats(const op::LinearBackward& op, const Team& team);
int64_t workspace_floats(const op::WeightGradient& op, const Team& team);
int64_t workspace_floats(const op::ExpertLinear& op, const Team& team);
int64_t workspace_floats(const op::ExpertGradient& op, const Team& team);
int64_t workspace_floats(const op::SumRows& op, const Team& team);
int64_t workspace_floats(const op::Attention& op, const Team& team);
int64_t workspace_floats(const op::AttentionBackward& op, const Team& team);
int64_t workspace_floats(const op::DeltaRule& op, const Team& team);
int64_t workspace_floats(const op::DeltaRuleBackward& op, const Team& team);
int64_t workspace_floats(const op::PagedAttention& op, const Team& team);
int64_t workspace_floats(const op::ChooseTokens& op, const Team& team);
int64_t workspace_floats(const op::PoLora& op, const Team& team);

void run(const op::Zero& op, const Resources& resources);
void run(const op::Copy& op, const Resources& resources);
void run(const op::Add& op, const Resources& resources);
void run(const op::Rearrange& op, const Resources& resources);
void run(const op::Decode& op, const Resources& resources);
void run(const op::FillRandom& op, const Resources& resources);
void run(const op::GatherRows& op, const Resources& resources);
void run(const op::AddNorm& op, const Resources& resources);
void run(const op::NormBackward& op, const Resources& resources);
void run(const op::HeadNorm& op, const Resources& resources);
void run(const op::HeadNormBackward& op, const Resources& resources);
void run(const op::StageAdapters& op, const Resources& resources);
void run(const op::Linear& op, const Resources& resources);
void run(const op::LinearBackward& op, const Resources& resources);
void run(const op::RowNorms& op, const Resources& resources);
void run(const op::ScaleColumns& op, const Resources& resources);
void run(const op::Rope& op, const Resources& resources);
void run(const op::RopeBackward& op, const Resources& resources);
void run(const op::Attention& op, const Resources& resources);
void run(const op::AttentionBackward& op, const Resources& resources);
void run(const op::GatherTokens& op, const Resources& resources);
void run(const op::AppendToCache& op, const Resources& resources);
void run(const op::PagedAttention& op, const Resources& resources);
void run(const op::ChooseTokens& op, const Resources& resources);
void run(const op::Convolve& op, const Resources& resources);
void run(const op::ConvolveBackward& op, const Resources& resources);
void run(const op::DeltaRule& op, const Resources& resources);
void run(const op::DeltaRuleBackward& op, const Resources& resources);
void run(const op::Glu& op, const Resources& resources);
void run(const op::GluBackward& op, const Resources& resources);
void run(const op::Route& op, const Resources& resources);
void run(const op::RouteBackward& op, const Resources& resources);
void run(const op::ExpertLinear& op, const Resources& resources);
void run(const op::ExpertGradient& op, const Resources& resources);
void run(const op::ClampedGlu& op, const Resources& resources);
void run(const op::ClampedGluBackward& op, const Resources& resources);
void run(const op::MixRows& op, const Resources& resources);
void run(const op::MixRowsBackward& op, const Resources& resources);
void run(const op::CrossEntropy& op, const Resources& resources);
void run(const op::LayerNorm& op, const Resources& resources);
void run(const op::LayerNormBackward& op, const Resources& resources);
void run(const op::Gelu& op, const Resources& resources);
void run(const op::GeluBackward& op, const Resources& resources);
void run(const op::Clamp& op, const Resources& resources);
void run(const op::ClampBackward& op, const Resources& resources);
void run(const op::Standardize& op, const Resources& resources);
void run(const op::WeightGradient& op, const Resources& resources);
void run(const op::ScatterRows& op, const Resources& resources);
void run(const op::SumRows& op, const Resources& resources);
void run(const op::Sum& op, const Resources& resources);
void run(const op::AdamW& op, const Resources& resources);
void run(const op::PoLora& op, const Resources& resources);

}  // namespace burnish::cpu
