#include "backends/operands.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/reference/reference_backend.h"
#include "check/host_copy.h"
#include "check/mismatch.h"
#include "core/arithmetic.h"
#include "core/error.h"
#include "core/random.h"

namespace burnish {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

}  // namespace

Operands::~Operands() {
  for (void* memory : allocations_) backend_.release(memory);
}

Tensor Operands::untouched(int64_t rows, int64_t columns, int64_t stride) {
  allocations_.push_back(backend_.allocate(((rows - 1) * stride + columns) * size_of(dtype_)));
  return {allocations_.back(), dtype_, rows, columns, stride};
}

Tensor Operands::allocate(DType dtype, int64_t rows, int64_t columns, int64_t stride) {
  allocations_.push_back(backend_.allocate(rows * stride * size_of(dtype)));
  const Tensor whole{allocations_.back(), dtype, rows, stride, stride};
  backend_.upload(std::vector(whole.bytes(), std::byte{0xff}).data(), whole);  // NaN in every floating-point type.
  buffers_.push_back(whole);
  return whole.slice_columns(0, columns);
}

std::vector<float> Operands::random_values(int64_t count, float deviation) {
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = deviation * random_bell(random_bits(0, buffers_.size()), i);
  return values;
}

Tensor Operands::nans(int64_t rows, int64_t columns) {
  return allocate(dtype_, rows, columns, round_up(columns + 1, 8));
}

Tensor Operands::matrix(int64_t rows, const std::vector<float>& values) {
  const Tensor tensor = nans(rows, std::ssize(values) / rows);
  write(values, tensor);
  return tensor;
}

Tensor Operands::random(int64_t rows, int64_t columns, float deviation) {
  return matrix(rows, random_values(rows * columns, deviation));
}

Tensor Operands::fp32(int64_t rows, const std::vector<float>& values) {
  const Tensor tensor = allocate(DType::F32, rows, std::ssize(values) / rows, std::ssize(values) / rows);
  write(values, tensor);
  return tensor;
}

Tensor Operands::nans_fp32(int64_t rows, int64_t columns) { return fp32(rows, std::vector(rows * columns, kNan)); }

Tensor Operands::random_fp32(int64_t rows, int64_t columns, float deviation) {
  return fp32(rows, random_values(rows * columns, deviation));
}

Tensor Operands::integers(const std::vector<int32_t>& values) {
  const Tensor tensor = allocate(DType::I32, 1, std::ssize(values), std::ssize(values));
  backend_.upload(values.data(), tensor);
  return tensor;
}

Tensor Operands::random_integers(int64_t count, int32_t least, int32_t most) {
  std::vector<int32_t> values(count);
  for (int64_t i = 0; i < count; ++i) {
    values[i] = least + static_cast<int32_t>(random_bits(buffers_.size(), i) % (most - least + 1));
  }
  return integers(values);
}

Tensor Operands::ahead(int64_t tokens, const std::vector<ImageTokens>& images) {
  if (images.empty()) return {};
  std::vector<int32_t> values(tokens);
  for (const auto& [first, count] : images) {
    for (int32_t i = 0; i < count; ++i) values.at(first + i) = count - 1 - i;
  }
  return integers(values);
}

Tensor Operands::bytes(const std::vector<uint8_t>& values) {
  const Tensor tensor = allocate(DType::U8, 1, std::ssize(values), std::ssize(values));
  backend_.upload(values.data(), tensor);
  return tensor;
}

Tensor Operands::random_bytes(int64_t count) {
  std::vector<uint8_t> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = static_cast<uint8_t>(random_bits(buffers_.size(), i));
  return bytes(values);
}

op::Decode Operands::random_codes(const op::Quantization& format, int64_t values) {
  const int64_t blocks = ceil_div(values, format.block_size);
  return {format,
          random_bytes(values * format.bits / 8),
          random_fp32(1, 1 << format.bits),
          format.nested ? random_bytes(blocks) : random_fp32(1, blocks),
          random_fp32(1, 256),
          random_fp32(1, ceil_div(blocks, op::kScalesPerNest)),
          fp32(1, {0.5F})};
}

std::span<const op::Adapter> Operands::keep(std::vector<op::Adapter> adapters) {
  return adapters_.emplace_back(std::move(adapters));
}

void Operands::write(const std::vector<float>& values, const Tensor& tensor) {
  std::vector<std::byte> bytes(tensor.bytes());
  convert_values(values.data(), DType::F32, bytes.data(), tensor.dtype, tensor.size());
  backend_.upload(bytes.data(), tensor);
}

std::vector<std::byte> Operands::bytes_of(const Tensor& tensor) {
  std::vector<std::byte> bytes(tensor.bytes());
  backend_.download(tensor, bytes.data());
  return bytes;
}

std::vector<float> Operands::read(const Tensor& tensor) {
  return values_as_fp32(bytes_of(tensor).data(), tensor.dtype, tensor.size());
}

void Operands::run(const Op& op) {
  if (const std::string needed = backend_.unsupported_reason(op); !needed.empty())
    fail("{} needs {}", name_of(op), needed);
  const int64_t bytes = backend_.workspace(op);
  // A product's workspace is large, and fresh pages would take most of a test's time.
  Tensor& workspace = workspaces_[bytes];
  if (!workspace) workspace = {allocations_.emplace_back(backend_.allocate(bytes + 1)), DType::U8, 1, bytes, bytes};
  static std::vector<std::byte> poison;
  poison.resize(std::max<size_t>(poison.size(), bytes), std::byte{0xff});
  backend_.upload(poison.data(), workspace);
  backend_.run(op, {workspace.row<std::byte>(), static_cast<size_t>(bytes)});
  int index = 0;
  for (const Tensor& result : results_of(op))
    results_.push_back({fmt::format("{} result {}", name_of(op), index++), result, is_int8(op, result)});
}

std::string Operands::differences_from(Operands& expected, bool exactly) {
  for (size_t i = 0; i < results_.size(); ++i) {
    const auto& [name, result, holds_int8] = results_[i];
    // A code may round the other way now and then, where the value differs in its last bit.
    const double tolerance = result.dtype == DType::U8 ? 2e-3 : (dtype_ == DType::F32 ? 1e-5 : 1e-2);
    const bool is_exact = exactly || result.dtype == DType::I32;
    std::vector<float> wanted = expected.read(expected.results_[i].tensor);
    std::vector<float> actual = read(result);
    if (holds_int8) {
      put_in_order(actual);
      put_in_order(wanted);
    }
    const std::string problem = describe_mismatch(actual, wanted, result.columns, is_exact ? 0 : tolerance);
    if (!problem.empty()) return fmt::format("{}: {}", name, problem);
  }
  for (Operands* side : {this, &expected}) {
    for (const auto& [name, result, holds_int8] : side->results_)
      side->backend_.upload(std::vector<std::byte>(result.bytes()).data(), result);
  }
  for (size_t i = 0; i < buffers_.size(); ++i) {
    if (bytes_of(buffers_[i]) != expected.bytes_of(expected.buffers_[i])) {
      return fmt::format("tensor {} was changed outside the results", i);
    }
  }
  return {};
}

std::string compare_with_reference(Backend& backend, DType dtype, const Case& run_case) {
  const auto compare = [&](Backend& other, bool exactly) {
    Operands actual(backend, dtype);
    Operands expected(other, dtype);
    run_case(actual);
    run_case(expected);
    return actual.differences_from(expected, exactly);
  };
  ReferenceBackend reference;
  if (std::string problem = compare(reference, false); !problem.empty()) return problem;
  if (!backend.info().name.starts_with("emulator")) {  // Too slow to run thrice, and it has no timing to vary.
    if (const std::string problem = compare(backend, true); !problem.empty()) return "on a second run, " + problem;
  }
  return {};
}

}  // namespace burnish
