#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "ops/arena.h"
#include "ops/backend.h"

namespace burnish {

/// The part of the model that is running, for messages.
struct Place {
  std::string_view part;
  int layer = -1;
};

/// A back end with its arena: what a model runs on.
class Device {
 public:
  Device(Backend& backend, int64_t arena_bytes, int64_t pinned_bytes = 0)
      : backend_(backend), arena_(backend, arena_bytes), pinned_(backend, pinned_bytes, Location::Pinned) {}

  Backend& backend() { return backend_; }
  Arena& arena() { return arena_; }
  /// Host memory for offloaded activations.
  Arena& pinned() { return pinned_; }

  /// Runs the op with a workspace from the arena.
  void run(const Op& op);

  /// Copies fp32 values into a tensor of any floating-point type, and back.
  void write(std::span<const float> values, const Tensor& tensor);
  std::vector<float> read(const Tensor& tensor);

  Place place;
  /// If set, it is called after each op, except for ops that it runs itself.
  std::function<void(const Op&)> watcher;

 private:
  Backend& backend_;
  Arena arena_;
  Arena pinned_;
};

}  // namespace burnish
