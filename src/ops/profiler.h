#pragma once

#include <string>
#include <vector>

#include "ops/backend.h"
#include "ops/cost.h"

namespace burnish {

/// Wraps a back end and times its ops on the device's own clock.
class Profiler final : public Backend {
 public:
  explicit Profiler(Backend& inner) : inner_(inner) {}

  /// Forgets the ops so far, such as those of warm-up steps.
  void reset() { calls_.clear(); }

  /// Lines of text with calls, time, limit and rates for each kind of op, slowest first. The limit is the time that its
  /// products or its memory traffic would take, whichever is longer, at ceilings that are measured now.
  std::string table();

  void run(const Op& op, std::span<std::byte> workspace) override;

  DeviceInfo info() const override { return inner_.info(); }
  std::string obstacle(const Op& op) const override { return inner_.obstacle(op); }
  int64_t workspace(const Op& op) const override { return inner_.workspace(op); }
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
  int64_t mark_time() override { return inner_.mark_time(); }
  double seconds_between(int64_t earlier, int64_t later) override { return inner_.seconds_between(earlier, later); }

 private:
  struct Call {
    std::string label;
    Cost cost;
    bool is_fp8;
    int64_t start;
    int64_t end;
  };

  Backend& inner_;
  std::vector<Call> calls_;
  DType dtype_ = DType::F32;
};

}  // namespace burnish
