#include "check/comparer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "check/host_copy.h"
#include "check/mismatch.h"
#include "core/error.h"

namespace burnish {
namespace {

// Wider than the tests' 1e-5 and 1e-2, since a false alarm can stop a run.
constexpr double kFp32Tolerance = 1e-4;
constexpr double kBf16Tolerance = 3e-2;

constexpr int64_t kLongestShortPass = 64;

bool have_same_bits(const std::vector<float>& left, const std::vector<float>& right) {
  return std::ranges::equal(std::as_bytes(std::span(left)), std::as_bytes(std::span(right)));
}

}  // namespace

Comparer::~Comparer() {
  if (!workspace_.empty()) inner().release(workspace_.data());
}

DeviceInfo Comparer::info() const {
  DeviceInfo info = inner().info();
  info.short_pass_tokens = std::min(info.short_pass_tokens, kLongestShortPass);
  return info;
}

void* Comparer::allocate(int64_t bytes) {
  void* memory = inner().allocate(bytes);
  inner().upload(std::vector(bytes, std::byte{0xff}).data(), {memory, DType::U8, 1, bytes, bytes});
  return memory;
}

std::span<std::byte> Comparer::workspace_for(const Op& op) {
  const auto bytes = static_cast<size_t>(inner().workspace(op));
  if (bytes > workspace_.size()) {
    if (!workspace_.empty()) inner().release(std::exchange(workspace_, {}).data());
    workspace_ = {static_cast<std::byte*>(inner().allocate(static_cast<int64_t>(bytes))), bytes};
  }
  return workspace_.first(bytes);
}

std::string Comparer::fault_of(const Op& op, const HostCopy& before, const HostCopy& expected) try {
  inner().run(op, workspace_for(op));
  const bool rounds = expected.has_bf16() || std::holds_alternative<op::ByteProduct>(op) ||
                      (linear_of(op) != nullptr && info().bf16_products);
  for (const Tensor& result : results_of(op)) {
    std::vector<std::byte> bytes(result.bytes());
    if (!bytes.empty()) download(result, bytes.data());
    const std::vector<float> actual = values_as_fp32(bytes.data(), result.dtype, result.size());
    double tolerance = rounds || result.dtype == DType::U8 ? kBf16Tolerance : kFp32Tolerance;
    if (result.dtype == DType::I32) tolerance = 0;
    std::vector<float> wanted = expected.values_of(result);
    std::vector<float> compared = actual;
    if (is_int8(op, result)) {
      put_in_order(compared);
      put_in_order(wanted);
    }
    const std::string problem = describe_mismatch(compared, wanted, result.columns, tolerance);
    if (problem.empty()) continue;
    if (have_same_bits(actual, before.values_of(result))) return "wrote nothing";
    if (std::ranges::any_of(actual, [](float value) { return std::isnan(value); })) return "gave NaN";
    return fmt::format("is wrong ({})", problem);
  }
  return {};
} catch (const Error& error) {
  return fmt::format("failed ({})", error.what());
}

void Comparer::run(const Op& op, std::span<std::byte> /*workspace*/) {
  const HostCopy before(inner(), op);
  HostCopy expected(inner(), op);
  expected.compute();
  // A pass with no room for attention's scores runs other kernels.
  if (const auto* attention = std::get_if<op::AttentionBackward>(&op);
      attention != nullptr && attention->kept_scores > 0) {
    op::AttentionBackward without_room = *attention;
    without_room.kept_scores = 0;
    run_until_right(without_room, before, expected);
    before.upload_results();
  }
  run_until_right(op, before, expected);
}

void Comparer::run_until_right(const Op& op, const HostCopy& before, const HostCopy& expected) {
  const std::string_view name = name_of(op);
  findings_.ops.insert(name);
  for (std::string fault; !(fault = fault_of(op, before, expected)).empty(); before.upload_results()) {
    const std::string_view kernel = kernel_name(op);
    while (kernel_name(op) == kernel) {
      if (!use_plainer_kernel(name))
        fail("`{}` does not work on {}: {} {}, and there is no plainer one", name, info().name, kernel, fault);
    }
    findings_.faults.push_back(
        fmt::format("`{}`: {} {}, so it runs on {} instead", name, kernel, fault, kernel_name(op)));
  }
}

}  // namespace burnish
