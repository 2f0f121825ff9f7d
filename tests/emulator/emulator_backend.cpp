#include <cstring>

#include "backends/gpu/gpu_backend.h"
#include "backends/reference/reference_backend.h"
#include "backends/reference/reference_ops.h"

namespace burnish::emulator {
namespace {

using reference::Row;

std::vector<Row> rows_of(const Tensor& matrix, bool transpose) {
  std::vector<Row> rows(transpose ? matrix.columns : matrix.rows, Row(transpose ? matrix.rows : matrix.columns));
  for (int64_t i = 0; i < matrix.rows; ++i) {
    const Row row = reference::get(matrix, i);
    for (int64_t j = 0; j < matrix.columns; ++j) (transpose ? rows[j][i] : rows[i][j]) = row[j];
  }
  return rows;
}

class EmulatorBackend final : public gpu::GpuBackend {
 public:
  DeviceInfo info() const override { return {.name = "emulator", .computes_bf16 = true}; }
  gpu::Stream stream() const override { return nullptr; }
  int multiprocessors() const override { return 4; }
  std::string fp8_obstacle() const override { return {}; }

  void* allocate(int64_t bytes) override { return host_.allocate(bytes); }
  void release(void* memory) noexcept override { host_.release(memory); }
  void zero(void* memory, int64_t bytes) override { std::memset(memory, 0, bytes); }
  void start_transfer(const void* source, void* target, int64_t bytes) override {
    host_.start_transfer(source, target, bytes);
  }
  void await_transfers() override { host_.await_transfers(); }
  void upload(const void* host, const Tensor& tensor) override { host_.upload(host, tensor); }
  void download(const Tensor& tensor, void* host) override { host_.download(tensor, host); }
  int64_t mark_time() override { return host_.mark_time(); }
  double seconds_between(int64_t earlier, int64_t later) override { return host_.seconds_between(earlier, later); }

  void multiply(const gpu::Product& product, std::byte* /*workspace*/) override {
    if (product.left_scales) {
      return reference::run(op::Fp8Product{{product.left, product.left_scales},
                                           {product.right, product.right_scales},
                                           product.bias,
                                           product.accumulate,
                                           product.output});
    }
    const auto left = rows_of(product.left, product.transpose_left);
    const auto columns = rows_of(product.right, !product.transpose_right);
    for (int64_t i = 0; i < product.output.rows; ++i) {
      Row row = product.accumulate ? reference::get(product.output, i) : Row(columns.size());
      if (product.bias) reference::add_to(row, 1, reference::get(product.bias));
      for (size_t j = 0; j < row.size(); ++j) row[j] += product.scale * reference::dot(left[i], columns[j]);
      reference::put(row, product.output, i);
    }
  }

 private:
  ReferenceBackend host_;
};

}  // namespace
}  // namespace burnish::emulator

burnish::Backend* burnish_create_backend(const burnish::BackendOptions& /*options*/) {
  return new burnish::emulator::EmulatorBackend();
}
