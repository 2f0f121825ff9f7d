#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <memory_resource>
#include <span>
#include <type_traits>

#include "text/jinja/origin.h"

namespace burnish::jinja {

// Templates are untrusted. These limits lie far above what real ones need, and are reached within about a second.
inline constexpr size_t kMaxSourceBytes = size_t{1} << 20;
inline constexpr size_t kMaxTextBytes = size_t{16} << 20;
inline constexpr size_t kMaxMemoryBytes = size_t{512} << 20;
inline constexpr size_t kMaxSteps = 50'000'000;
inline constexpr int kMaxSourceNesting = 64;  ///< Of blocks and brackets.
inline constexpr int kMaxNesting = 256;       ///< Of lists and dicts, and of operators in one expression.
inline constexpr int kMaxCallDepth = 1000;    ///< Expressions and blocks in progress, summed over the active macros.

struct Budget {
  size_t steps = kMaxSteps;
  size_t memory_bytes = kMaxMemoryBytes;
};

/// The memory and the work budget of one rendering. Every value lives here and is freed with it in one go, so values
/// are copied without reference counts, and a cycle among them cannot leak.
class Workspace {
 public:
  /// `time` is what `strftime_now` reports, in seconds since 1970.
  explicit Workspace(int64_t time, Budget budget = {}) : budget_(budget), time_(time) {}

  /// Uninitialised room for `count` objects.
  template <typename T>
  T* allocate(size_t count) {
    static_assert(std::is_trivially_destructible_v<T> && alignof(T) <= kAlignment);
    return static_cast<T*>(allocate_bytes(count, sizeof(T)));
  }
  template <typename T>
  T* make(const T& value) {
    return std::construct_at(allocate<T>(1), value);
  }
  template <typename T>
  std::span<T> copy(std::span<const T> values) {
    T* first = allocate<T>(values.size());
    std::uninitialized_copy(values.begin(), values.end(), first);
    return {first, values.size()};
  }

  /// Counts work against the budget. A step is about the cost of evaluating one expression.
  void charge(size_t steps = 1) {
    steps_ += steps;
    if (steps_ > budget_.steps) refuse_more_work();
  }
  /// Counts one pass over a text.
  void charge_bytes(size_t bytes) { charge(1 + bytes / 8); }

  int64_t time() const { return time_; }

  /// The origin that the template's own text takes when it is written.
  Origin author() const { return author_; }
  void set_author(Origin author) { author_ = author; }

 private:
  static constexpr size_t kAlignment = 8;
  static constexpr size_t kFirstBlockBytes = size_t{64} << 10;

  void* allocate_bytes(size_t count, size_t size);
  [[noreturn]] void refuse_more_work() const;

  std::pmr::monotonic_buffer_resource memory_{kFirstBlockBytes};
  Budget budget_;
  size_t allocated_ = 0;
  size_t steps_ = 0;
  int64_t time_;
  Origin author_;
};

}  // namespace burnish::jinja
