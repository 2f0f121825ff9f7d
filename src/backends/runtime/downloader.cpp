#include "backends/runtime/downloader.h"

#include <algorithm>
#include <cstring>

#include "core/arithmetic.h"

namespace burnish::runtime {

std::function<void(void*)> Downloader::start(const Tensor& tensor, const Queue& stream) {
  constexpr int64_t kGrain = 64 << 10;
  const int64_t bytes = tensor.bytes();
  auto free =
      std::ranges::find_if(buffers_, [&](const auto& one) { return one.use_count() == 1 && one->bytes >= bytes; });
  if (free == buffers_.end()) {
    const auto added = std::make_shared<Buffer>();
    added->bytes = round_up(bytes, kGrain);
    void* memory = nullptr;
    check(pin(&memory, added->bytes), "pin host memory");
    added->pinned.reset(memory);
    free = buffers_.insert(free, added);
  }
  const std::shared_ptr<Buffer> buffer = *free;
  check(BURNISH_RUNTIME(MemcpyAsync)(buffer->pinned.get(), tensor.data, bytes, BURNISH_RUNTIME(MemcpyDefault),
                                     stream.get()),
        "copy from the device");
  check(BURNISH_RUNTIME(EventRecord)(buffer->arrived.get(), stream.get()), "record an event");
  return [buffer, bytes](void* host) {
    check(BURNISH_RUNTIME(EventSynchronize)(buffer->arrived.get()), "finish its work");
    std::memcpy(host, buffer->pinned.get(), bytes);
  };
}

}  // namespace burnish::runtime
