#pragma once

#include <array>

#include "backends/runtime/handles.h"
#include "core/tensor.h"

namespace burnish::runtime {

/// Copies to the device through a ring of pinned buffers, so that the host does not wait for the work already queued.
class Uploader {
 public:
  Uploader();

  void upload(const void* host, const Tensor& tensor, const Queue& stream);

 private:
  static constexpr int64_t kSlotBytes = int64_t{2} << 20;
  static constexpr size_t kSlots = 8;

  /// `piece` has at most kSlotBytes.
  void send(const std::byte* host, const Tensor& piece, const Queue& stream);

  Handle<void*, unpin> pinned_;
  std::array<Event, kSlots> sent_;
  size_t next_ = 0;
};

}  // namespace burnish::runtime
