#include "backends/runtime/uploader.h"

#include <algorithm>
#include <cstring>

namespace burnish::runtime {

Uploader::Uploader() {
  void* memory = nullptr;
  check(pin(&memory, kSlots * kSlotBytes), "pin host memory");
  pinned_.reset(memory);
  for (Event& event : sent_) event = make_event(BURNISH_RUNTIME(EventDisableTiming));
}

void Uploader::send(const std::byte* host, const Tensor& piece, const Queue& stream) {
  const size_t slot = next_++ % kSlots;
  std::byte* buffer = static_cast<std::byte*>(pinned_.get()) + slot * kSlotBytes;
  check(BURNISH_RUNTIME(EventSynchronize)(sent_[slot].get()), "finish a copy to the device");
  std::memcpy(buffer, host, piece.bytes());
  const int64_t row_bytes = piece.columns * size_of(piece.dtype);
  check(piece.is_contiguous()
            ? BURNISH_RUNTIME(MemcpyAsync)(piece.data, buffer, piece.bytes(), BURNISH_RUNTIME(MemcpyDefault),
                                           stream.get())
            : BURNISH_RUNTIME(Memcpy2DAsync)(piece.data, piece.stride * size_of(piece.dtype), buffer, row_bytes,
                                             row_bytes, piece.rows, BURNISH_RUNTIME(MemcpyDefault), stream.get()),
        "copy to the device");
  check(BURNISH_RUNTIME(EventRecord)(sent_[slot].get(), stream.get()), "record an event");
}

void Uploader::upload(const void* host, const Tensor& tensor, const Queue& stream) {
  if (tensor.size() == 0) return;
  // A piece is several whole rows, or a part of one.
  const int64_t slot_values = kSlotBytes / size_of(tensor.dtype);
  const int64_t piece_rows = std::max<int64_t>(1, slot_values / tensor.columns);
  const auto* from = static_cast<const std::byte*>(host);
  for (int64_t row = 0; row < tensor.rows; row += piece_rows) {
    for (int64_t column = 0; column < tensor.columns; column += slot_values) {
      const Tensor piece = tensor.slice_rows(row, std::min(piece_rows, tensor.rows - row))
                               .slice_columns(column, std::min(slot_values, tensor.columns - column));
      send(from, piece, stream);
      from += piece.bytes();
    }
  }
}

}  // namespace burnish::runtime
