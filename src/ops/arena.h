#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "ops/backend.h"

namespace burnish {

/// All of a run's device memory: one allocation, handed out as a stack. What is pushed outside any Scope stays.
class Arena {
 public:
  Arena(Backend& backend, int64_t capacity, Location location = Location::Device);
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  std::span<std::byte> push_bytes(int64_t bytes);

  /// An uninitialised matrix. Rows start on multiples of 16 bytes, so the stride may exceed `columns`.
  Tensor push(DType dtype, int64_t rows, int64_t columns);

  int64_t used() const { return used_; }
  /// Frees all that was pushed since `used()` had this value.
  void rewind(int64_t used) { used_ = used; }

  int64_t peak() const { return peak_; }
  void reset_peak() { peak_ = used_; }

  /// Frees, when it ends, all that was pushed during its life.
  class Scope {
   public:
    explicit Scope(Arena& arena) : arena_(arena), used_(arena.used()) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { arena_.rewind(used_); }

   private:
    Arena& arena_;
    int64_t used_;
  };

 private:
  Backend& backend_;
  Location location_;
  std::byte* base_ = nullptr;
  int64_t capacity_;
  int64_t used_ = 0;
  int64_t peak_ = 0;
};

}  // namespace burnish
