#pragma once

#include <string>
#include <vector>

#include "ops/cost.h"
#include "ops/forwarding_backend.h"

namespace burnish {

/// Wraps a back end and times its ops on the device's own clock.
class Profiler final : public ForwardingBackend {
 public:
  using ForwardingBackend::ForwardingBackend;

  /// Forgets the ops so far, such as those of warm-up steps.
  void reset() { calls_.clear(); }

  /// Lines of text with calls, time, limit and rates for each kind of op, slowest first. The limit is the time that its
  /// products or its memory traffic would take, whichever is longer, at ceilings that are measured now.
  std::string table();

  void run(const Op& op, std::span<std::byte> workspace) override;

 private:
  struct Call {
    std::string label;
    Cost cost;
    bool is_in_bytes;
    int64_t start;
    int64_t end;
  };

  std::vector<Call> calls_;
  DType dtype_ = DType::F32;
};

}  // namespace burnish
