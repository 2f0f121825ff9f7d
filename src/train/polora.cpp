#include "train/polora.h"

#include <algorithm>
#include <vector>

#include "core/error.h"

namespace burnish {
namespace {

constexpr std::string_view kRemedy = "remove `optimizer` to use AdamW";

void check_trained(const Parameter& parameter) {
  if (parameter.role == Role::Magnitudes) refuse("`optimizer: polora` does not go with DoRA; {}", kRemedy);
  if (parameter.role != Role::LoraA && parameter.role != Role::LoraB) {
    refuse("`optimizer: polora` trains only adapters, but this run also trains `{}`; {}", parameter.site.path.name(),
           kRemedy);
  }
  if (parameter.site.is_of_experts()) refuse("`optimizer: polora` does not train the experts' adapters; {}", kRemedy);
}

}  // namespace

op::PoLora set_up_polora(Device& device, Arena& arena, const Parameters& parameters) {
  op::PoLora polora{.values = parameters.values(), .gradients = parameters.gradients()};
  for (const Parameter& parameter : parameters.all()) {
    if (parameter.gradient) check_trained(parameter);
  }
  if (parameters.trainable_count() > INT32_MAX)
    refuse("`optimizer: polora` takes up to {} values; lower `lora_r`, or {}", INT32_MAX, kRemedy);

  std::vector<op::PoLora::Factor> factors;  // Each A is followed by its B.
  int32_t first = 0;
  int32_t curvatures = 0;
  for (const Parameter& parameter : parameters.all()) {
    if (!parameter.gradient) continue;
    const auto rows = static_cast<int32_t>(parameter.value.rows);
    const auto columns = static_cast<int32_t>(parameter.value.columns);
    factors.push_back(parameter.role == Role::LoraA ? op::PoLora::Factor{rows, columns, first, columns, 1, curvatures}
                                                    : op::PoLora::Factor{columns, rows, first, 1, columns, curvatures});
    first += rows * columns;
    curvatures += factors.back().columns;
    polora.largest_rank = std::max<int64_t>(polora.largest_rank, factors.back().rank);
  }
  if (polora.largest_rank > op::PoLora::kMostRank)
    refuse("`optimizer: polora` takes ranks up to {}; lower `lora_r`, or {}", op::PoLora::kMostRank, kRemedy);

  polora.pairs = device.arena().push(DType::I32, 1, std::ssize(factors) / 2 * op::PoLora::kPairColumns);
  device.backend().upload(factors.data(), polora.pairs);
  polora.pairs = polora.pairs.reshape(std::ssize(factors) / 2, op::PoLora::kPairColumns);
  polora.mean = arena.push(DType::F32, 1, first);
  polora.curvature = arena.push(DType::F32, 1, curvatures);
  for (const Tensor& state : {polora.mean, polora.curvature}) device.run(op::Zero{state});
  return polora;
}

}  // namespace burnish
