// Owners of the runtime's handles. A failure to release one is not reported: by then nothing depends on it.
#pragma once

#include <memory>
#include <type_traits>

#include "backends/runtime/check.h"

namespace burnish::runtime {

template <auto Release>
struct Releaser {
  void operator()(auto* handle) const { static_cast<void>(Release(handle)); }
};

template <typename Pointer, auto Release>
using Handle = std::unique_ptr<std::remove_pointer_t<Pointer>, Releaser<Release>>;

using Event = Handle<BURNISH_RUNTIME(Event_t), BURNISH_RUNTIME(EventDestroy)>;
using Queue = Handle<BURNISH_RUNTIME(Stream_t), BURNISH_RUNTIME(StreamDestroy)>;

inline Event make_event(unsigned flags) {
  Event::pointer event = nullptr;
  check(BURNISH_RUNTIME(EventCreateWithFlags)(&event, flags), "create an event");
  return Event(event);
}

inline Queue make_queue() {
  Queue::pointer stream = nullptr;
  check(BURNISH_RUNTIME(StreamCreateWithFlags)(&stream, BURNISH_RUNTIME(StreamNonBlocking)), "create a stream");
  return Queue(stream);
}

}  // namespace burnish::runtime
