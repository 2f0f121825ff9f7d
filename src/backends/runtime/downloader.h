#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "backends/runtime/handles.h"
#include "core/tensor.h"

namespace burnish::runtime {

/// Copies from the device into pinned buffers, so that the host can wait for one copy while later work goes on.
class Downloader {
 public:
  /// As Backend::start_download.
  std::function<void(void*)> start(const Tensor& tensor, const Queue& stream);

 private:
  struct Buffer {
    Handle<void*, unpin> pinned;
    int64_t bytes = 0;
    Event arrived = make_event(BURNISH_RUNTIME(EventDisableTiming));
  };

  std::vector<std::shared_ptr<Buffer>> buffers_;  ///< One is free if nobody else holds it.
};

}  // namespace burnish::runtime
