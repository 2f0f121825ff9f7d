#pragma once

#include <map>
#include <memory>
#include <string>

#include "ops/forwarding_backend.h"

namespace burnish {

/// Gives every op of a back end a plain twin. Where the device has no simpler kernel for an op, the twin is the
/// reference, on the host. An op that only fuses others is called unsupported instead, so that those run.
class KernelSwitch final : public ForwardingBackend {
 public:
  explicit KernelSwitch(std::unique_ptr<Backend> backend) : ForwardingBackend(*backend), owned_(std::move(backend)) {}

  DeviceInfo info() const override;
  std::string unsupported_reason(const Op& op) const override;
  void run(const Op& op, std::span<std::byte> workspace) override;
  std::string_view kernel_name(const Op& op) const override;
  bool use_plainer_kernel(std::string_view op) override;
  std::function<void()> record(std::function<void()> work) override;

  Backend& wrapped() const { return *owned_; }

  /// The ops that no longer run on their first kernel, in alphabetical order.
  std::vector<std::string> switched_ops() const;

 private:
  enum class Twin : uint8_t { OnDevice, OnHost };

  bool is_on_host(const Op& op) const;
  bool is_given_up(const Op& op) const;

  std::unique_ptr<Backend> owned_;
  std::map<std::string, Twin, std::less<>> twins_;
};

}  // namespace burnish
