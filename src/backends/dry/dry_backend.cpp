#include "backends/dry/dry_backend.h"

#include <algorithm>
#include <bit>

#include "core/error.h"

namespace burnish {

void DryBackend::run(const Op& op, std::span<std::byte> /*workspace*/) {
  if (const std::string needed = unsupported_reason(op); !needed.empty()) {
    refuse("this model cannot run on {}: `{}` needs {}; {}choose another `device`", info().name, name_of(op), needed,
           std::holds_alternative<op::ByteProduct>(op) ? "remove `products` and `fp8`, or " : "");
  }
  const Cost cost = cost_of(op);
  tally.cost.flops += std::holds_alternative<op::ByteProduct>(op) ? cost.flops / 2 : cost.flops;
  tally.cost.bytes += cost.bytes;
  ++tally.ops;
}

// An address that is aligned, is not null, and is never read.
void* DryBackend::allocate(int64_t /*bytes*/) { return std::bit_cast<void*>(uintptr_t{kAlignment}); }

void DryBackend::download(const Tensor& tensor, void* host) {
  std::fill_n(static_cast<std::byte*>(host), tensor.bytes(), std::byte{0});
}

}  // namespace burnish
