#include "ops/arena.h"

#include <algorithm>

#include "core/arithmetic.h"
#include "core/error.h"

namespace burnish {

Arena::Arena(Backend& backend, int64_t capacity, Location location)
    : backend_(backend), location_(location), capacity_(capacity) {
  if (capacity == 0) return;
  base_ = static_cast<std::byte*>(location == Location::Pinned ? backend.allocate_pinned(capacity)
                                                               : backend.allocate(capacity));
}

Arena::~Arena() {
  if (base_ == nullptr) return;
  if (location_ == Location::Pinned) {
    backend_.release_pinned(base_);
  } else {
    backend_.release(base_);
  }
}

std::span<std::byte> Arena::push_bytes(int64_t bytes) {
  const int64_t end = used_ + round_up(bytes, kAlignment);
  if (end > capacity_) fail("the step needs {} bytes, but the memory plan has {}; please report this", end, capacity_);
  const std::span<std::byte> memory(base_ + used_, bytes);
  used_ = end;
  peak_ = std::max(peak_, used_);
  return memory;
}

Tensor Arena::push(DType dtype, int64_t rows, int64_t columns) {
  const int64_t stride = round_up(columns, 16 / size_of(dtype));
  return {push_bytes(rows * stride * size_of(dtype)).data(), dtype, rows, columns, stride};
}

}  // namespace burnish
