#include "check/host_copy.h"

#include <algorithm>

#include "backends/reference/reference_backend.h"

namespace burnish {

HostCopy::HostCopy(Backend& backend, const Op& op) : backend_(backend), results_(results_of(op)), op_(op) {
  for (Tensor* tensor : tensors_of(op_, adapters_)) {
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
