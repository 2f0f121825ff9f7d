#include "nn/tower/tower.h"

#include <algorithm>
#include <ranges>

namespace burnish {
namespace {

bool has_gradients(std::span<const Parameter> parameters) {
  return std::ranges::any_of(parameters,
                             [](const Parameter& parameter) { return static_cast<bool>(parameter.gradient); });
}

}  // namespace

Tower::Chain::Chain(StepContext context, const tower::Chain& spec) {
  const size_t listed = context.parameters.all().size();
  for (const tower::Step& step : spec) {
    steps.push_back(std::visit([&](const auto& typed) { return make_step(context, typed); }, step));
    context.inputs = width_after(step, context.inputs, context.model.decoder.tower->patches);
    context.reads_pixels = false;
  }
  is_trained = has_gradients(context.parameters.all().subspan(listed));
}

TowerStep::Result Tower::Chain::forward(const ImagePass& image, Tensor x) const {
  std::vector<TowerStep::Result> results;
  results.reserve(steps.size());
  for (const auto& step : steps) x = results.emplace_back(step->forward(image, x)).output;
  return {x, [results = std::move(results)](Tensor gradient) {
            for (const auto& result : std::views::reverse(results)) gradient = result.backward(gradient);
            return gradient;
          }};
}

Tower::Tower(Device& device, const BuildContext& context)
    : spec_(context.model.decoder.tower.value()),
      output_width_(context.model.decoder.width),
      stem_({context, device, spec_.patches.values(), true}, spec_.stem) {
  const size_t listed = context.parameters.all().size();
  const StepContext inner{context, device, width_after(spec_.stem, spec_.patches.values(), spec_.patches)};
  for (const tower::Chain& block : spec_.blocks) {
    blocks_.emplace_back(inner, block);
    for (const tower::Step& step : block) {
      const auto* attention = std::get_if<tower::Attention>(&step);
      if (attention != nullptr && attention->rope != tower::Attention::Rope::None) rotating_ = *attention;
    }
  }
  projector_.emplace(inner, spec_.projector);
  for (const TowerSpec::Tap& tap : spec_.taps) taps_.emplace_back(inner, tap.projector);
  is_trained_ = stem_.is_trained || has_gradients(context.parameters.all().subspan(listed));
}

void Tower::stage_adapters(Device& device, bool starts_magnitudes) const {
  device.place = {"vision tower"};
  const auto stage = [&](const Chain& chain) {
    for (const auto& step : chain.steps) step->stage_adapters(device, starts_magnitudes);
  };
  stage(stem_);
  std::ranges::for_each(blocks_, stage);
  stage(*projector_);
  std::ranges::for_each(taps_, stage);
}

ImagePass Tower::start(const Pass& pass, const TowerInput& input) const {
  pass.device.place = {"vision tower"};
  return {pass, spec_.patches, rotating_ ? &*rotating_ : nullptr, input};
}

void Tower::advance(const ImagePass& image, int64_t block, const Tensor& x, const Tensor& next) const {
  const Arena::Scope scope(image.device.arena());
  if (next != x) image.device.run(op::Copy{x, next});
  image.device.run(op::Add{blocks_[block].forward(image, x).output, next});
}

Tensor Tower::part_of(const Tensor& vectors, size_t part) const {
  return vectors.slice_columns(static_cast<int64_t>(part) * output_width_, output_width_);
}

void Tower::forward(const Pass& pass, const TowerInput& input, const Tensor& vectors) const {
  const Arena::Scope scope(pass.device.arena());
  const ImagePass image = start(pass, input);
  const Tensor x = stem_.forward(image, image.pixels).output;
  const auto project = [&](const Chain& chain, size_t part) {
    const Arena::Scope own(pass.device.arena());
    pass.device.run(op::Copy{chain.forward(image, x).output, part_of(vectors, part)});
  };
  for (int64_t block = 0; block < std::ssize(blocks_); ++block) {
    advance(image, block, x, x);
    for (size_t tap = 0; tap < taps_.size(); ++tap) {
      if (spec_.taps[tap].block == block) project(taps_[tap], tap + 1);
    }
  }
  project(*projector_, 0);
}

void Tower::taps_backward(const ImagePass& image, int64_t block, const Tensor& x, const Tensor& d_vectors,
                          const Tensor& d_x) const {
  for (size_t tap = 0; tap < taps_.size(); ++tap) {
    if (spec_.taps[tap].block != block || (!d_x && !taps_[tap].is_trained)) continue;
    const Arena::Scope scope(image.device.arena());
    const Tensor d_input = taps_[tap].forward(image, x).backward(part_of(d_vectors, tap + 1));
    if (d_x) image.device.run(op::Add{d_input, d_x});
  }
}

void Tower::backward(const Pass& pass, const TowerInput& input, const Tensor& d_vectors, bool recomputes) const {
  Device& device = pass.device;
  const Arena::Scope scope(device.arena());
  const ImagePass image = start(pass, input);
  const TowerStep::Result stem = stem_.forward(image, image.pixels);
  Tensor x = stem.output;

  // No gradient needs to go below the first block that is trained.
  const int64_t frozen = stem_.is_trained ? 0 : std::ranges::find(blocks_, true, &Chain::is_trained) - blocks_.begin();
  for (int64_t block = 0; block < frozen; ++block) {
    advance(image, block, x, x);
    taps_backward(image, block, x, d_vectors, {});
  }

  struct Saved {
    Tensor x;
    TowerStep::Result branch;  ///< Its output is x + the branch. It has no backward if it is to be recomputed.
  };
  std::vector<Saved> saved;
  for (int64_t block = frozen; block < std::ssize(blocks_); ++block) {
    saved.push_back({x, recomputes ? TowerStep::Result{image.push(x, x.columns)} : blocks_[block].forward(image, x)});
    const Tensor next = saved.back().branch.output;
    recomputes ? advance(image, block, x, next) : device.run(op::Add{x, next});
    x = next;
  }

  const Tensor d_x = image.push(x, x.columns);
  {
    const Arena::Scope own(device.arena());
    device.run(op::Copy{projector_->forward(image, x).backward(part_of(d_vectors, 0)), d_x});
  }
  for (int64_t block = std::ssize(blocks_) - 1; block >= frozen; --block) {
    const auto& [block_input, branch] = saved[block - frozen];
    taps_backward(image, block, branch.output, d_vectors, d_x);
    const Arena::Scope own(device.arena());
    device.run(op::Add{(recomputes ? blocks_[block].forward(image, block_input) : branch).backward(d_x), d_x});
  }
  if (stem_.is_trained) stem.backward(d_x);
}

}  // namespace burnish
