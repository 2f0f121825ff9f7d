#include "nn/tower_spec.h"

namespace burnish {

int64_t width_after(const tower::Step& step, int64_t width, const PatchSpec& patches) {
  if (const auto* linears = std::get_if<tower::Linears>(&step)) {
    int64_t outputs = 0;
    for (const tower::Linears::Part& part : linears->parts) outputs += part.outputs;
    return outputs;
  }
  if (const auto* matrix = std::get_if<tower::Matrix>(&step)) return matrix->outputs;
  if (const auto* attention = std::get_if<tower::Attention>(&step)) return attention->heads * attention->head_size;
  if (std::holds_alternative<tower::Glu>(step)) return width / 2;
  return std::holds_alternative<tower::Join>(step) ? width * patches.per_token() : width;
}

int64_t width_after(const tower::Chain& chain, int64_t width, const PatchSpec& patches) {
  for (const tower::Step& step : chain) width = width_after(step, width, patches);
  return width;
}

std::vector<Projection> TowerSpec::projections() const {
  std::vector<Projection> all;
  const auto add = [&](const tower::Chain& chain, int64_t width) {
    for (const tower::Step& step : chain) {
      if (const auto* linears = std::get_if<tower::Linears>(&step)) {
        for (const auto& part : linears->parts)
          all.push_back({{.path = part.path}, part.outputs, width, linears->has_bias});
      }
      width = width_after(step, width, patches);
    }
    return width;
  };
  const int64_t width = add(stem, patches.values());
  for (const tower::Chain& block : blocks) add(block, width);
  add(projector, width);
  for (const Tap& tap : taps) add(tap.projector, width);
  return all;
}

}  // namespace burnish
