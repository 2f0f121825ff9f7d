#pragma once

#include <chrono>
#include <vector>

#include "ops/backend.h"

namespace burnish {

/// Memory and time for back ends that compute in host memory and finish each op before they return.
class HostBackend : public Backend {
 public:
  void* allocate(int64_t bytes) override;
  void release(void* memory) noexcept override;
  void upload(const void* host, const Tensor& tensor) override;
  void download(const Tensor& tensor, void* host) override;
  int64_t mark_time() override;
  double seconds_between(int64_t earlier, int64_t later) override;

 private:
  std::vector<std::chrono::steady_clock::time_point> marks_;
};

}  // namespace burnish
