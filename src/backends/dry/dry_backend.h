#pragma once

#include "ops/backend.h"
#include "ops/cost.h"

namespace burnish {

/// An arena of this size on the dry back end holds any model.
inline constexpr int64_t kUnlimitedBytes = int64_t{1} << 60;

/// Computes nothing and owns no memory, but asks for the workspace that `target` would. Running the real step on it
/// gives the arena's exact peak. An op that the target could not run is an InputError. Downloads give zeros.
class DryBackend final : public Backend {
 public:
  explicit DryBackend(const Backend* target = nullptr) : target_(target) {}

  DeviceInfo info() const override { return target_ != nullptr ? target_->info() : DeviceInfo{.name = "dry"}; }
  std::string unsupported_reason(const Op& op) const override {
    return target_ != nullptr ? target_->unsupported_reason(op) : "";
  }
  int64_t workspace(const Op& op) const override { return target_ != nullptr ? target_->workspace(op) : 0; }
  void run(const Op& op, std::span<std::byte> workspace) override;
  void* allocate(int64_t bytes) override;
  void release(void* /*memory*/) noexcept override {}
  void start_transfer(const void* /*source*/, void* /*target*/, int64_t bytes) override { tally.transferred += bytes; }
  void await_transfers() override {}
  void upload(const void* /*host*/, const Tensor& /*tensor*/) override {}
  void download(const Tensor& tensor, void* host) override;
  int64_t mark_time() override { return 0; }
  double seconds_between(int64_t /*earlier*/, int64_t /*later*/) override { return 0; }

  /// The work that a real device would have done.
  struct Tally {
    Cost cost;  ///< FP8 flops count as halves.
    int64_t ops = 0;
    int64_t transferred = 0;
  };
  Tally tally;

 private:
  const Backend* target_;
};

}  // namespace burnish
