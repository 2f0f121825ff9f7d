#pragma once

#include "ops/backend.h"

namespace burnish {

/// Passes everything on to another back end, but for `record`, which would hide the ops. A wrapper overrides what it
/// changes.
class ForwardingBackend : public Backend {
 public:
  explicit ForwardingBackend(Backend& inner) : inner_(inner) {}

  DeviceInfo info() const override { return inner_.info(); }
  std::string unsupported_reason(const Op& op) const override { return inner_.unsupported_reason(op); }
  int64_t workspace(const Op& op) const override { return inner_.workspace(op); }
  void run(const Op& op, std::span<std::byte> workspace) override { inner_.run(op, workspace); }
  std::string_view kernel_name(const Op& op) const override { return inner_.kernel_name(op); }
  bool use_plainer_kernel(std::string_view op) override { return inner_.use_plainer_kernel(op); }
  void* allocate(int64_t bytes) override { return inner_.allocate(bytes); }
  void release(void* memory) noexcept override { inner_.release(memory); }
  void* allocate_pinned(int64_t bytes) override { return inner_.allocate_pinned(bytes); }
  void release_pinned(void* memory) noexcept override { inner_.release_pinned(memory); }
  void start_transfer(const void* source, void* target, int64_t bytes) override {
    inner_.start_transfer(source, target, bytes);
  }
  void await_transfers() override { inner_.await_transfers(); }
  void upload(const void* host, const Tensor& tensor) override { inner_.upload(host, tensor); }
  void download(const Tensor& tensor, void* host) override { inner_.download(tensor, host); }
  std::function<void(void*)> start_download(const Tensor& tensor) override { return inner_.start_download(tensor); }
  int64_t mark_time() override { return inner_.mark_time(); }
  double seconds_between(int64_t earlier, int64_t later) override { return inner_.seconds_between(earlier, later); }

 protected:
  Backend& inner() const { return inner_; }

 private:
  Backend& inner_;
};

}  // namespace burnish
