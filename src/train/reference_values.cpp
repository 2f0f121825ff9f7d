#include "train/reference_values.h"

#include <utility>

namespace burnish {
namespace {

std::vector<std::byte> bytes_of(Executor& model, const Tensor& tensor) {
  std::vector<std::byte> bytes(tensor.bytes());
  model.device().backend().download(tensor, bytes.data());
  return bytes;
}

}  // namespace

ReferenceValues::ReferenceValues(Executor& model) {
  for (const Parameter& parameter : model.decoder().parameters().all()) {
    if (parameter.gradient) values_.push_back(bytes_of(model, parameter.value));
  }
}

void ReferenceValues::swap_with(Executor& model) {
  auto kept = values_.begin();
  for (const Parameter& parameter : model.decoder().parameters().all()) {
    if (!parameter.gradient) continue;
    const std::vector<std::byte> other = std::exchange(*kept++, bytes_of(model, parameter.value));
    model.device().backend().upload(other.data(), parameter.value);
  }
  model.prepare();
}

void ReferenceValues::lend_to(Executor& model, const std::function<void()>& work) {
  swap_with(model);
  work();
  swap_with(model);
}

}  // namespace burnish
