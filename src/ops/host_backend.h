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
  void start_transfer(const void* source, void* target, int64_t bytes) override;
  void await_transfers() override;
  void upload(const void* host, const Tensor& tensor) override;
  void download(const Tensor& tensor, void* host) override;
  int64_t mark_time() override;
  double seconds_between(int64_t earlier, int64_t later) override;

 private:
  struct Transfer {
    const void* source;
    void* target;
    int64_t bytes;
  };

  std::vector<Transfer> transfers_;
  std::vector<std::chrono::steady_clock::time_point> marks_;
};

}  // namespace burnish
