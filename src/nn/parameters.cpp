#include "nn/parameters.h"

#include <algorithm>
#include <map>

#include "core/arithmetic.h"
#include "nn/decoder.h"

namespace burnish {
namespace {

/// In a window, a gradient is aligned as it would be in the whole vector, up to this many values.
constexpr int64_t kAligned = kAlignment / sizeof(float);

}  // namespace

Parameters::Parameters(Arena& arena, const ModelSpec& model, GradientLayout layout)
    : count_(burnish::trainable_count(model)), values_(arena.push(DType::F32, 1, model.master_weights ? count_ : 0)) {
  if (layout == GradientLayout::Whole) {
    gradients_ = arena.push(DType::F32, 1, count_);
    return;
  }
  std::map<int, int64_t> counts;
  for (const Parameter& parameter : list_parameters(model)) counts[parameter.site.layer] += parameter.gradient.size();
  for (const auto& [layer, count] : counts) {
    if (layer != kNoLayer) window_ = std::max(window_, round_up(count, kAligned) + kAligned);
  }
  next_ = outside_end_ = 2 * window_;
  gradients_ = arena.push(DType::F32, 1, 2 * window_ + counts[kNoLayer] + 2 * kAligned);
}

int64_t Parameters::place_gradient(int layer, int64_t count) {
  if (has_windows() && layer != layer_)
    next_ = (layer == kNoLayer ? round_up(outside_end_, kAligned) : layer % 2 * window_) + taken_ % kAligned;
  layer_ = layer;
  next_ += count;
  if (layer == kNoLayer) outside_end_ = next_;
  return next_ - count;
}

void Parameters::add_frozen(Site site, Role role, const Tensor& value) { parameters_.push_back({site, role, value}); }

Parameter Parameters::add_trainable(Site site, Role role, int64_t rows, int64_t columns, const Tensor& working) {
  const auto take = [&](const Tensor& flat, int64_t first) {
    return flat.slice_columns(first, rows * columns).reshape(rows, columns);
  };
  parameters_.push_back({site, role, has_masters() ? take(values_, taken_) : working,
                         take(gradients_, place_gradient(site.layer, rows * columns)), working});
  taken_ += rows * columns;
  return parameters_.back();
}

Parameters Parameters::of_layer(int layer) const {
  Parameters some = *this;
  std::erase_if(some.parameters_, [layer](const Parameter& parameter) { return parameter.site.layer != layer; });
  return some;
}

int64_t trainable_count(const ModelSpec& model) {
  int64_t count = 0;
  for (const AdapterSpec& adapter : model.adapters) {
    const Projection matrix = model.decoder.projection_at(adapter.site);
    count += matrix.experts * adapter.rank * (matrix.outputs + matrix.inputs) + (model.dora ? matrix.outputs : 0);
  }
  for (const auto& [path, tokens] : model.trained_tokens) count += std::ssize(tokens) * model.decoder.width;
  if (model.trained.empty()) return count;
  for (const Parameter& parameter : list_parameters({.decoder = model.decoder})) {
    if (model.trained.contains({parameter.site, parameter.role})) count += parameter.value.size();
  }
  return count;
}

}  // namespace burnish
