#include "check/host_copy.h"

#include <algorithm>

#include "backends/reference/reference_backend.h"

namespace burnish {
namespace {

/// Lists every tensor of an op. The adapters, which the op only points to, are copied so that they can be changed.
struct TensorList {
  std::vector<op::Adapter>& adapters;
  std::vector<Tensor*> found;

  void operator()(Tensor& tensor) { found.push_back(&tensor); }
  void operator()(op::RmsNorm& norm) { add(norm.gain); }
  void operator()(op::Fp8Rows& rows) { add(rows.codes, rows.scales); }
  void operator()(op::Routing& r) { add(r.experts, r.weights, r.rows, r.tokens, r.offsets); }
  void operator()(op::LowRank& low_rank) {
    adapters.assign(low_rank.adapters.begin(), low_rank.adapters.end());
    low_rank.adapters = adapters;
    for (op::Adapter& adapter : adapters) add(adapter.a, adapter.b, adapter.d_a, adapter.d_b);
    add(low_rank.a, low_rank.b);
  }

  void operator()(op::Zero& o) { add(o.target); }
  void operator()(op::Copy& o) { add(o.source, o.target); }
  void operator()(op::FillRandom& o) { add(o.target); }
  void operator()(op::GatherRows& o) { add(o.source, o.indices, o.output); }
  void operator()(op::AddNorm& o) { add(o.input, o.addend, o.sum, o.norm, o.output, o.encoded); }
  void operator()(op::NormBackward& o) { add(o.input, o.norm, o.d_output, o.d_bypass, o.d_input); }
  void operator()(op::Decode& o) {
    add(o.codes, o.code_values, o.scales, o.scale_values, o.scale_scales, o.scale_offset, o.output);
  }
  void operator()(op::EncodeFp8& o) { add(o.input, o.output); }
  void operator()(op::DecodeFp8& o) { add(o.source, o.output); }
  void operator()(op::Fp8Product& o) { add(o.left, o.right, o.bias, o.output, o.thin.left, o.thin.right); }
  void operator()(op::QuantizedProduct& o) {
    for (op::Decode& part : o.weight) add(part);
    add(o.input, o.bias, o.output, o.thin.left, o.thin.right);
  }
  void operator()(op::StageAdapters& o) { add(o.low_rank); }
  void operator()(op::Linear& o) {
    add(o.input, o.weight, o.bias, o.low_rank, o.dropout.token_keys, o.hidden, o.output);
  }
  void operator()(op::LinearBackward& o) { add(o.forward, o.d_output, o.d_hidden, o.d_input); }
  void operator()(op::RowNorms& o) { add(o.weight, o.update, o.norms, o.magnitudes, o.scales); }
  void operator()(op::ScaleColumns& o) { add(o.input, o.scales, o.bias, o.output); }
  void operator()(op::Rope& o) { add(o.input, o.positions, o.rotations, o.query_norm, o.key_norm, o.output); }
  void operator()(op::RopeBackward& o) { add(o.forward, o.gradient); }
  void operator()(op::Attention& o) { add(o.query, o.key, o.value, o.offsets, o.output, o.log_sum_exp, o.sinks); }
  void operator()(op::AttentionBackward& o) { add(o.forward, o.d_output, o.d_query, o.d_key, o.d_value, o.d_sinks); }
  void operator()(op::CachedAttention& o) { add(o.query, o.key, o.value, o.output, o.sinks); }
  void operator()(op::Glu& o) { add(o.gate, o.up, o.output, o.encoded); }
  void operator()(op::GluBackward& o) { add(o.forward, o.d_output, o.d_gate, o.d_up, o.encoded); }
  void operator()(op::Route& o) { add(o.logits, o.routing); }
  void operator()(op::RouteBackward& o) { add(o.forward, o.d_weights, o.d_logits); }
  void operator()(op::ExpertLinear& o) { add(o.input, o.offsets, o.weight, o.exponents, o.bias, o.output); }
  void operator()(op::ExpertGradient& o) { add(o.left, o.right, o.offsets, o.d_weight); }
  void operator()(op::ClampedGlu& o) { add(o.input, o.output); }
  void operator()(op::ClampedGluBackward& o) { add(o.forward, o.d_output); }
  void operator()(op::MixRows& o) { add(o.source, o.rows, o.weights, o.addend, o.output); }
  void operator()(op::MixRowsBackward& o) { add(o.forward, o.d_output, o.d_weights); }
  void operator()(op::CrossEntropy& o) { add(o.logits, o.targets, o.weights, o.log_probs); }
  void operator()(op::WeightGradient& o) { add(o.d_output, o.input, o.d_weight); }
  void operator()(op::ScatterRows& o) { add(o.source, o.indices, o.target); }
  void operator()(op::SumRows& o) { add(o.values, o.normed, o.total, o.norms); }
  void operator()(op::Sum& o) { add(o.input, o.total); }
  void operator()(op::AdamW& o) { add(o.values, o.gradients, o.mean, o.variance, o.mean_scales, o.variance_scales); }

  void add(auto&... parts) { ((*this)(parts), ...); }
};

}  // namespace

HostCopy::HostCopy(Backend& backend, const Op& op) : backend_(backend), results_(results_of(op)), op_(op) {
  TensorList list{adapters_};
  std::visit(list, op_);
  for (Tensor* tensor : list.found) {
    if (*tensor) move_to_host(*tensor);
  }
}

void HostCopy::move_to_host(Tensor& tensor) {
  // Rows may overlap in a tensor that is only read. Such a one is copied as it lies.
  const bool overlaps = tensor.rows > 1 && tensor.stride < tensor.columns;
  const int64_t span = (tensor.rows - 1) * tensor.stride + tensor.columns;
  const Tensor copied = overlaps ? Tensor{tensor.data, tensor.dtype, 1, span, span} : tensor;
  auto entry = std::ranges::find(entries_, copied, &Entry::original);
  if (entry == entries_.end()) {
    entry = entries_.insert(entry, {copied, std::vector<std::byte>(copied.bytes() + 1)});  // Never a null address.
    if (copied.size() > 0) backend_.download(copied, entry->bytes.data());
  }
  tensor.data = entry->bytes.data();
  if (!overlaps) tensor.stride = tensor.columns;
}

const HostCopy::Entry& HostCopy::entry_of(const Tensor& original) const {
  return *std::ranges::find(entries_, original, &Entry::original);
}

void HostCopy::compute() { ReferenceBackend().run(op_, {}); }

void HostCopy::upload_results() const {
  for (const Tensor& result : results_) backend_.upload(entry_of(result).bytes.data(), result);
}

std::vector<float> HostCopy::values_of(const Tensor& original) const {
  return values_as_fp32(entry_of(original).bytes.data(), original.dtype, original.size());
}

bool HostCopy::has_bf16() const {
  return std::ranges::any_of(entries_, [](const Entry& entry) { return entry.original.dtype == DType::BF16; });
}

std::vector<float> values_as_fp32(const void* host, DType dtype, int64_t count) {
  std::vector<float> values(count);
  if (dtype == DType::U8) {
    std::copy_n(static_cast<const uint8_t*>(host), count, values.begin());
  } else if (dtype == DType::I32) {
    std::copy_n(static_cast<const int32_t*>(host), count, values.begin());
  } else {
    convert_values(host, dtype, values.data(), DType::F32, count);
  }
  return values;
}

}  // namespace burnish
