#include "run/loop_state.h"

#include <algorithm>

#include "core/error.h"
#include "platform/system.h"

namespace burnish {
namespace {

std::vector<Tensor> tensors_of(Trainer& trainer) {
  std::vector<Tensor> tensors = {trainer.decoder().parameters().gradients()};
  for (const Optimizer::StateTensor& part : trainer.optimizer().state()) tensors.push_back(part.tensor);
  return tensors;
}

}  // namespace

bool LoopState::fits_host(Trainer& trainer) {
  int64_t bytes = 0;
  for (const Tensor& tensor : tensors_of(trainer)) bytes += tensor.bytes();
  return 2 * bytes < host_memory().available;
}

LoopState::LoopState(Trainer& trainer) : updates_(trainer.optimizer().updates()) {
  for (const Tensor& tensor : tensors_of(trainer))
    trainer.device().backend().download(tensor, buffers_.emplace_back(tensor.bytes()).data());
}

void LoopState::write_to(Trainer& trainer) const {
  const std::vector<Tensor> tensors = tensors_of(trainer);
  const auto fits = [](const Tensor& tensor, const auto& buffer) { return tensor.bytes() == std::ssize(buffer); };
  if (!std::ranges::equal(tensors, buffers_, fits)) {
    fail(
        "the last `fit` changed what this model trains before it failed, so the gradients and the optimizer's state "
        "of your loop are lost; the weights are as they were");
  }
  for (size_t i = 0; i < tensors.size(); ++i) trainer.device().backend().upload(buffers_[i].data(), tensors[i]);
  trainer.optimizer().set_updates(updates_);
}

}  // namespace burnish
