#include "ops/device.h"

#include <utility>

#include "core/error.h"

namespace burnish {

void Device::run(const Op& op) {
  {
    const Arena::Scope scope(arena_);
    backend_.run(op, arena_.push_bytes(backend_.workspace(op)));
  }
  if (auto watching = std::exchange(watcher, nullptr)) {
    watching(op);
    watcher = std::move(watching);
  }
}

void Device::write(std::span<const float> values, const Tensor& tensor) {
  if (std::ssize(values) != tensor.size()) fail("{} values cannot fill a tensor of {}", values.size(), tensor.size());
  std::vector<std::byte> bytes(tensor.bytes());
  convert_values(values.data(), DType::F32, bytes.data(), tensor.dtype, tensor.size());
  backend_.upload(bytes.data(), tensor);
}

std::vector<float> Device::read(const Tensor& tensor) {
  std::vector<std::byte> bytes(tensor.bytes());
  backend_.download(tensor, bytes.data());
  std::vector<float> values(tensor.size());
  convert_values(bytes.data(), tensor.dtype, values.data(), DType::F32, tensor.size());
  return values;
}

}  // namespace burnish
