#pragma once

#include "ops/host_backend.h"

namespace burnish {

/// Each op as plain loops in double precision, to be checked by eye. Every other kernel is tested against it.
class ReferenceBackend final : public HostBackend {
 public:
  DeviceInfo info() const override { return {.name = "reference", .computes_bf16 = true}; }
  std::string unsupported_reason(const Op& /*op*/) const override { return {}; }
  int64_t workspace(const Op& /*op*/) const override { return 0; }
  void run(const Op& op, std::span<std::byte> workspace) override;
};

}  // namespace burnish
