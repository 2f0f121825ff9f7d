#include "check/kernel_switch.h"

#include <algorithm>
#include <utility>

#include "check/host_copy.h"

namespace burnish {

// The self-check still repeats the call that failed, on the host.
bool KernelSwitch::is_given_up(const Op& op) const {
  return std::holds_alternative<op::FusedLinear>(op) && is_on_host(op);
}

bool KernelSwitch::is_on_host(const Op& op) const {
  const auto twin = twins_.find(name_of(op));
  return twin != twins_.end() && twin->second == Twin::OnHost;
}

// An op that has been moved must not run inside its neighbour.
DeviceInfo KernelSwitch::info() const {
  DeviceInfo info = inner().info();
  if (twins_.contains(op::Glu::kName) || twins_.contains(op::RopeBackward::kName)) info.fuses_neighbours = false;
  return info;
}

std::string KernelSwitch::unsupported_reason(const Op& op) const {
  return is_given_up(op) ? "a kernel that works" : inner().unsupported_reason(op);
}

void KernelSwitch::run(const Op& op, std::span<std::byte> workspace) {
  if (!is_on_host(op)) return inner().run(op, workspace);
  HostCopy copy(inner(), op);
  copy.compute();
  copy.upload_results();
}

std::function<void()> KernelSwitch::record(std::function<void()> work) {
  const bool needs_host = std::ranges::any_of(
      twins_, [](const auto& twin) { return twin.second == Twin::OnHost && twin.first != op::FusedLinear::kName; });
  return needs_host ? work : inner().record(std::move(work));
}

std::string_view KernelSwitch::kernel_name(const Op& op) const {
  if (is_given_up(op)) return "the kernels of its parts";
  return is_on_host(op) ? "the slow reference on the CPU" : inner().kernel_name(op);
}

bool KernelSwitch::use_plainer_kernel(std::string_view op) {
  const bool has_kernel = inner().use_plainer_kernel(op);
  const auto [twin, is_first] = twins_.emplace(op, has_kernel ? Twin::OnDevice : Twin::OnHost);
  if (has_kernel || is_first) return true;
  // The last of its kernels is a library's, and no plain one.
  return op == op::ByteProduct::kName && std::exchange(twin->second, Twin::OnHost) != Twin::OnHost;
}

std::vector<std::string> KernelSwitch::switched_ops() const {
  std::vector<std::string> names;
  names.reserve(twins_.size());
  for (const auto& [name, twin] : twins_) names.push_back(name);
  return names;
}

}  // namespace burnish
