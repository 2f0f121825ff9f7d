#pragma once

#include <deque>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "ops/backend.h"

namespace burnish {

/// The tokens of a batch that see each other.
struct ImageTokens {
  int32_t first;
  int32_t count;
};

/// The tensors of one test case on one back end. Each is an allocation of its own, so that sanitizers see overruns, and
/// the same calls give the same values on every back end.
class Operands {
 public:
  Operands(Backend& backend, DType dtype) : backend_(backend), dtype_(dtype) {}
  Operands(const Operands&) = delete;
  Operands& operator=(const Operands&) = delete;
  ~Operands();

  /// In the compute type, with unused columns at the end of each row.
  Tensor random(int64_t rows, int64_t columns, float deviation = 1);
  Tensor matrix(int64_t rows, const std::vector<float>& values);
  Tensor nans(int64_t rows, int64_t columns);

  DType dtype() const { return dtype_; }

  /// Contiguous fp32 or int32.
  Tensor random_fp32(int64_t rows, int64_t columns, float deviation = 1);
  Tensor fp32(int64_t rows, const std::vector<float>& values);
  Tensor nans_fp32(int64_t rows, int64_t columns);
  Tensor integers(const std::vector<int32_t>& values);
  Tensor random_integers(int64_t count, int32_t least, int32_t most);
  /// Attention's `ahead`, which is absent without images.
  Tensor ahead(int64_t tokens, const std::vector<ImageTokens>& images);

  Tensor bytes(const std::vector<uint8_t>& values);
  Tensor random_bytes(int64_t count);
  /// A quantised matrix of so many values. The op lacks only its output.
  op::Decode random_codes(const op::Quantization& format, int64_t values);

  /// Left as allocated, and out of comparisons.
  Tensor untouched(int64_t rows, int64_t columns, int64_t stride);

  /// Keeps the list alive for the ops that point to it.
  std::span<const op::Adapter> keep(std::vector<op::Adapter> adapters);

  void write(const std::vector<float>& values, const Tensor& tensor);
  std::vector<float> read(const Tensor& tensor);

  /// Runs the op in a workspace full of NaN.
  void run(const Op& op);

  /// Empty if the ops' results are close to those in `expected`, and all other bytes equal. Otherwise says where not.
  /// It clears the results on both sides.
  std::string differences_from(Operands& expected, bool exactly);

 private:
  struct Result {
    std::string name;
    Tensor tensor;
    bool holds_int8;
  };

  Tensor allocate(DType dtype, int64_t rows, int64_t columns, int64_t stride);
  std::vector<float> random_values(int64_t count, float deviation);
  std::vector<std::byte> bytes_of(const Tensor& tensor);

  Backend& backend_;
  DType dtype_;
  std::vector<void*> allocations_;
  std::map<int64_t, Tensor> workspaces_;  ///< By size.
  std::vector<Tensor> buffers_;
  std::vector<Result> results_;
  std::deque<std::vector<op::Adapter>> adapters_;
};

/// Builds tensors and runs ops on them.
using Case = std::function<void(Operands&)>;

/// Runs the case on `backend` twice and on the reference. Empty if the two runs give equal bits, and those are right.
std::string compare_with_reference(Backend& backend, DType dtype, const Case& run_case);

}  // namespace burnish
