#pragma once

#include <vector>

#include "ops/ops.h"

namespace burnish::reference {

using Row = std::vector<double>;

/// One row of a floating-point tensor.
Row get(const Tensor& tensor, int64_t row = 0);
void put(const Row& values, const Tensor& tensor, int64_t row = 0);

/// All the rows of one, or of its transpose.
std::vector<Row> rows_of(const Tensor& matrix, bool transpose = false);

double dot(const Row& left, const Row& right);

/// Value by value.
Row times(Row row, const Row& factors);

/// sum += factor * values
void add_to(Row& sum, double factor, const Row& values);

struct Activated {
  double value;
  double slope;
};

Activated activate(op::Activation activation, double x);

/// Writes one row of `output`, with the scale that suits it.
void put_bytes(const Row& values, const op::ByteRows& output, int64_t row);

/// The sums of a GLU's adapters, once its other results are written. `output` has the rows of forward's output.
void run_adapters(const op::Glu& op);
void run_adapters(const op::GluBackward& op, const std::vector<Row>& output);

void run(const op::Zero& op);
void run(const op::Copy& op);
void run(const op::Add& op);
void run(const op::Rearrange& op);
void run(const op::Decode& op);
void run(const op::EncodeBytes& op);
void run(const op::DecodeBytes& op);
void run(const op::ByteProduct& op);
void run(const op::QuantizedProduct& op);
void run(const op::FillRandom& op);
void run(const op::GatherRows& op);
void run(const op::AddNorm& op);
void run(const op::NormBackward& op);
void run(const op::HeadNorm& op);
void run(const op::HeadNormBackward& op);
void run(const op::StageAdapters& op);
void run(const op::Linear& op);
void run(const op::LinearBackward& op);
void run(const op::RowNorms& op);
void run(const op::ScaleColumns& op);
void run(const op::Rope& op);
void run(const op::RopeBackward& op);
void run(const op::Attention& op);
void run(const op::AttentionBackward& op);
void run(const op::GatherTokens& op);
void run(const op::FusedLinear& op);
void run(const op::AppendToCache& op);
void run(const op::PagedAttention& op);
void run(const op::ChooseTokens& op);
void run(const op::Convolve& op);
void run(const op::ConvolveBackward& op);
void run(const op::DeltaRule& op);
void run(const op::DeltaRuleBackward& op);
void run(const op::Glu& op);
void run(const op::GluBackward& op);
void run(const op::Route& op);
void run(const op::RouteBackward& op);
void run(const op::ExpertLinear& op);
void run(const op::ExpertGradient& op);
void run(const op::ClampedGlu& op);
void run(const op::ClampedGluBackward& op);
void run(const op::MixRows& op);
void run(const op::MixRowsBackward& op);
void run(const op::CrossEntropy& op);
void run(const op::LayerNorm& op);
void run(const op::LayerNormBackward& op);
void run(const op::Gelu& op);
void run(const op::GeluBackward& op);
void run(const op::Clamp& op);
void run(const op::ClampBackward& op);
void run(const op::Standardize& op);
void run(const op::WeightGradient& op);
void run(const op::ScatterRows& op);
void run(const op::SumRows& op);
void run(const op::Sum& op);
void run(const op::AdamW& op);
void run(const op::PoLora& op);

}  // namespace burnish::reference
