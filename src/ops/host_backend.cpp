#include "ops/host_backend.h"

#include <cstring>
#include <new>

#include "core/error.h"

namespace burnish {

void* HostBackend::allocate(int64_t bytes) {
  void* memory = ::operator new(bytes, std::align_val_t{kAlignment}, std::nothrow);
  if (memory == nullptr) fail("cannot allocate {} bytes of memory; set a lower `memory_limit`", bytes);
  return memory;
}

void HostBackend::release(void* memory) noexcept { ::operator delete(memory, std::align_val_t{kAlignment}); }

// No plan for the host has transfers, so these serve tests: they are as early and as late as the contract allows.
void HostBackend::start_transfer(const void* source, void* target, int64_t bytes) {
  std::memset(target, 0xff, bytes);
  transfers_.push_back({source, target, bytes});
}

void HostBackend::await_transfers() {
  for (const Transfer& transfer : transfers_) std::memcpy(transfer.target, transfer.source, transfer.bytes);
  transfers_.clear();
}

void HostBackend::upload(const void* host, const Tensor& tensor) {
  const int64_t row_bytes = tensor.columns * size_of(tensor.dtype);
  for (int64_t row = 0; row < tensor.rows && row_bytes > 0; ++row) {
    std::memcpy(tensor.address(row), static_cast<const std::byte*>(host) + row * row_bytes, row_bytes);
  }
}

void HostBackend::download(const Tensor& tensor, void* host) {
  const int64_t row_bytes = tensor.columns * size_of(tensor.dtype);
  for (int64_t row = 0; row < tensor.rows && row_bytes > 0; ++row) {
    std::memcpy(static_cast<std::byte*>(host) + row * row_bytes, tensor.address(row), row_bytes);
  }
}

int64_t HostBackend::mark_time() {
  marks_.push_back(std::chrono::steady_clock::now());
  return std::ssize(marks_) - 1;
}

double HostBackend::seconds_between(int64_t earlier, int64_t later) {
  return std::chrono::duration<double>(marks_.at(later) - marks_.at(earlier)).count();
}

}  // namespace burnish
