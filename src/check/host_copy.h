#pragma once

#include <deque>
#include <vector>

#include "ops/backend.h"

namespace burnish {

/// An op whose tensors have been copied from a device to the host.
class HostCopy {
 public:
  HostCopy(Backend& backend, const Op& op);
  HostCopy(const HostCopy&) = delete;
  HostCopy& operator=(const HostCopy&) = delete;

  /// Runs the op on the copies, with the reference back end.
  void compute();

  /// Copies the op's results, as they now stand on the host, over those on the device.
  void upload_results() const;

  /// The copy of one of the op's tensors, as fp32.
  std::vector<float> values_of(const Tensor& original) const;

  bool has_bf16() const;

 private:
  struct Entry {
    Tensor original;
    std::vector<std::byte> bytes;
  };

  const Entry& entry_of(const Tensor& original) const;
  /// Points the tensor to its copy. Equal views share one, as they share their memory on the device.
  void move_to_host(Tensor& tensor);

  Backend& backend_;
  std::vector<Tensor> results_;
  Op op_;
  std::vector<op::Adapter> adapters_;
  std::deque<Entry> entries_;
};

/// A contiguous tensor in host memory as fp32. Codes and indices count as numbers.
std::vector<float> values_as_fp32(const void* host, DType dtype, int64_t count);

}  // namespace burnish
