#include "nn/decoder.h"

#include <algorithm>
#include <map>
#include <utility>

#include "backends/dry/dry_backend.h"
#include "nn/image_rows.h"
#include "nn/tower/tower.h"

namespace burnish {
namespace {

/// Calls visit(pass, first, count) for each run of tokens that a recomputed block takes at once, and frees what
/// each call pushed.
template <typename Visit>
void for_each_tile(const Pass& pass, const Block& block, int64_t mlp_rows, Visit visit) {
  const int64_t tokens = pass.batch.tokens.columns;
  const int64_t rows = mlp_rows > 0 && block.is_token_wise() ? mlp_rows : tokens;
  for (int64_t first = 0; first < tokens; first += rows) {
    const Arena::Scope scope(pass.device.arena());
    const int64_t count = std::min(rows, tokens - first);
    visit(count == tokens ? pass : pass.slice(first, count), first, count);
  }
}

Block::Tensors tensors_in(const Tensor& stored, int64_t width, const Tensor& branch) {
  return {stored.slice_columns(0, width), branch,
          stored.columns > width ? stored.slice_columns(width, width) : Tensor{}};
}

/// A decoder that has no memory, for its shapes.
struct DryDecoder {
  DryBackend backend;
  Device device{backend, kUnlimitedBytes, kUnlimitedBytes};
  Decoder decoder;

  DryDecoder(const ModelSpec& model, int64_t longest_sample, const DecoderLayout& layout)
      : decoder(device, model, longest_sample, layout) {}
};

}  // namespace

Decoder::Decoder(Device& device, const ModelSpec& model, int64_t longest_sample, const DecoderLayout& layout)
    : parameters_(device.arena(), model, layout.gradients),
      embedding_({model, device.arena(), parameters_}, paths::kEmbedding),
      embedding_scale_(model.rounded(model.decoder.embedding_scale)),
      head_(embedding_, model.decoder.logit_cap) {
  const DecoderSpec& decoder = model.decoder;
  std::vector<Rotations> rotations;
  rotations.reserve(decoder.ropes.size());
  for (const RopeSpec& rope : decoder.ropes) {
    rotations.emplace_back(device, rope, longest_sample);
    longest_short_ = std::min(longest_short_, rope.longest_short);
  }
  const BuildContext context{model, device.arena(), parameters_, rotations};
  if (decoder.per_layer_width() > 0)
    per_layer_.emplace(device, context, layout.table_on_host ? device.pinned() : device.arena());
  build_layers(device, context, layout.layers_in_windows ? measure_decoder(model, 1).largest_layer : 0);
  final_norm_ = Norm(context, {kNoLayer, decoder.final_norm}, decoder.width);
  logit_scale_ = Scale(device, decoder.logit_scale, decoder.width);
  if (!decoder.tied_head) head_ = Head({context, paths::kHead}, decoder.logit_cap);
  if (decoder.tower) tower_ = std::make_shared<const Tower>(device, context);
}

void Decoder::build_layers(Device& device, const BuildContext& context, int64_t window_bytes) {
  Arena& arena = context.arena;
  const DecoderSpec& decoder = context.model.decoder;
  // Scales lie outside the layers' memory, which a store may overwrite.
  std::map<float, Scale> scales;
  std::vector<Tensor> stream_scales;
  for (int layer = 0; layer < std::ssize(decoder.layers); ++layer) {
    for (const BlockSpec& block : decoder.layers[layer].blocks) {
      scales.try_emplace(block.scale, device, block.scale, decoder.width);
      stream_scales.push_back(context.add_vector({layer, block.stream_scale}, 1).values);
    }
  }
  const int64_t windows = arena.used();
  for (int layer = 0; layer < std::ssize(decoder.layers); ++layer) {
    if (window_bytes > 0) arena.rewind(windows + layer % 2 * window_bytes);
    const int64_t start = arena.used();
    std::byte* first = arena.push_bytes(0).data();
    for (const BlockSpec& block : decoder.layers[layer].blocks) {
      const Tensor input_scale = std::exchange(last_scale_, stream_scales[blocks_.size()]);
      blocks_.emplace_back(context, layer, block, scales.at(block.scale), input_scale);
    }
    layer_memory_.emplace_back(first, arena.used() - start);
  }
  if (window_bytes == 0) return;
  arena.rewind(windows);
  arena.push_bytes(2 * window_bytes);
}

std::span<const Block> Decoder::blocks_of(int layer) const {
  return std::ranges::equal_range(blocks_, layer, {}, &Block::layer);
}

void Decoder::fetch(int layer, int next) const {
  if (has_store()) store_->fetch(layer, next);
}

void Decoder::change_layers(const std::function<void(int)>& change) const {
  for (int layer = 0; layer < layers(); ++layer) {
    fetch(layer, layer + 1);
    change(layer);
    if (has_store()) store_->keep(layer);
  }
}

void Decoder::write_parameters(const std::function<void(const Parameters&)>& write) const {
  if (!has_store()) return write(parameters_);
  write(parameters_.of_layer(kNoLayer));
  for (int layer = 0; layer < layers(); ++layer) {
    write(parameters_.of_layer(layer));
    store_->keep(layer);
  }
}

void Decoder::prepare(Device& device) {
  const auto round_masters = [&](int layer) {
    device.place = {"trained weights"};
    for (const Parameter& parameter : parameters_.all()) {
      if (parameter.working && parameter.site.layer == layer && parameters_.has_masters())
        device.run(op::Copy{parameter.value, parameter.working});
    }
  };
  const bool was_loaded = std::exchange(is_loaded_, true);
  round_masters(kNoLayer);
  if (per_layer_ && !was_loaded) per_layer_->finish_loading(device);
  stage_outside_layers(device, false);
  change_layers([&](int layer) {
    round_masters(layer);
    for (const Block& block : blocks_of(layer)) {
      if (!was_loaded) block.finish_loading(device);
      block.stage_adapters(device, false);
    }
  });
}

void Decoder::start_from_base(Device& device) const {
  stage_outside_layers(device, true);
  change_layers([&](int layer) {
    for (const Block& block : blocks_of(layer)) block.stage_adapters(device, true);
  });
}

void Decoder::stage_outside_layers(Device& device, bool starts) const {
  embedding_.stage(device, starts);
  if (head_.matrix().weight != embedding_.weight) head_.matrix().stage(device, starts);
  if (per_layer_) per_layer_->stage_adapters(device, starts);
  if (tower_) tower_->stage_adapters(device, starts);
}

void Decoder::pass_without_tokens(LayerListener* listener) const {
  for (int layer = 0; layer < layers(); ++layer) fetch(layer, layer + 1);
  for (int layer = layers() - 1; listener != nullptr && layer >= 0; --layer) {
    fetch(layer, layer - 1);
    listener->before_layer(layer);
    listener->after_layer(layer);
  }
}

GenerationState Decoder::push_state(Arena& arena, int64_t slots, int64_t pages) const {
  GenerationState state;
  for (const Block& block : blocks_) block.add_state({arena, embedding_.weight.dtype, slots, pages, state});
  return state;
}

Tensor Decoder::embed(const Pass& pass) const {
  pass.device.place = {"embedding"};
  const Tensor embeddings = pass.push(embedding_.weight.columns);
  pass.device.run(op::GatherRows{
      .source = embedding_.weight, .indices = pass.batch.tokens, .scale = embedding_scale_, .output = embeddings});
  return embeddings;
}

Decoder::Saved Decoder::forward(Pass pass, const Tensor& embeddings, const Retention& retention) const {
  Device& device = pass.device;
  const int64_t width = embeddings.columns;
  clear_placeholders(pass, embeddings);
  add_image_part(pass, 0, embeddings);
  int64_t ranks = 0;
  for (const Block& block : blocks_) ranks = std::max(ranks, block.branch_ranks());
  // It lies below the blocks, since backward frees each of them as it goes. Until then it holds each branch.
  Saved saved{
      .mlp_rows = retention.mlp_rows, .kept_scores = retention.kept_scores, .d_residual = pass.push(width, ranks)};
  const Tensor& branch = saved.d_residual.values;
  for (const Block& block : blocks_) block.add_sides(pass, !retention.forward_only, saved.sides);
  if (per_layer_) saved.per_layer = per_layer_->forward(pass, embeddings, !retention.forward_only, saved.sides);
  pass.sides = &saved.sides;

  // The inputs that do not stay on the device, and the two after them, take turns in two buffers. One is on its way to
  // the host while the next block writes the other.
  const int64_t offloaded = retention.forward_only ? 0 : retention.offloaded;
  const int64_t taking_turns = retention.forward_only ? blocks() : offloaded + 2;
  const int64_t recomputed = retention.forward_only ? blocks() : retention.recomputed;
  const int64_t stored_width = retention.keeps_branches && !retention.forward_only ? 2 * width : width;
  const Tensor turns[] = {stored_width > width ? pass.push(stored_width) : embeddings, pass.push(stored_width)};

  Residual residual{.base = turns[0].slice_columns(0, width)};
  if (stored_width > width) device.run(op::Copy{embeddings, residual.base});
  for (int64_t i = 0; i < blocks(); ++i) {
    const Block& block = blocks_[i];
    residual.scale = block.input_scale();
    if (const int layer = block.layer(); &block == &blocks_of(layer).front()) fetch(layer, layer + 1);
    Saved::OfBlock& entry = saved.blocks.emplace_back(Saved::OfBlock{.arena_used = device.arena().used()});
    const Tensor stored = entry.stored =
        i < taking_turns ? turns[i % 2] : pass.push(i < recomputed ? stored_width : width);
    if (i < recomputed) {
      for_each_tile(pass, block, retention.mlp_rows, [&](const Pass& tile, int64_t first, int64_t count) {
        block.forward(tile, residual.slice_rows(first, count),
                      tensors_in(stored.slice_rows(first, count), width, branch.slice_rows(first, count)));
      });
    } else {
      entry.kept = block.forward(pass, residual, tensors_in(stored, width, branch));
    }
    if (const int layer = block.layer(); &block == &blocks_of(layer).back()) add_image_part(pass, layer + 1, branch);
    if (i > 0 && i <= offloaded) device.backend().await_transfers();
    if (i < offloaded) {
      entry.offloaded = device.pinned().push_bytes(stored.rows * stored.stride * size_of(stored.dtype));
      device.backend().start_transfer(stored.data, entry.offloaded.data(), std::ssize(entry.offloaded));
    }
    residual = {stored.slice_columns(0, width), branch};
  }

  pass.device.place = {"final norm"};
  residual.scale = last_scale_;
  saved.last_x = pass.push(width);
  saved.hidden = pass.push(width);
  pass.device.run(residual.add_norm(saved.last_x, final_norm_.norm, saved.hidden));
  logit_scale_.apply(device, saved.hidden, saved.hidden);
  return saved;
}

void Decoder::backward(Pass pass, const Saved& saved, LayerListener* listener) const {
  pass.kept_scores = saved.kept_scores;
  pass.sides = &saved.sides;
  pass.device.place = {"final norm"};
  logit_scale_.apply(pass.device, saved.hidden, saved.hidden);
  final_norm_.backward(
      pass.device,
      {.input = saved.last_x, .d_output = saved.hidden, .d_input = saved.d_residual.values, .scale = last_scale_});

  Backend& backend = pass.device.backend();
  for (int64_t i = blocks() - 1; i >= 0; --i) {
    const Block& block = blocks_[i];
    const Saved::OfBlock& entry = saved.blocks[i];
    const int layer = block.layer();
    if (&block == &blocks_of(layer).back()) {
      fetch(layer, layer - 1);
      if (listener != nullptr) listener->before_layer(layer);
      take_image_gradient(pass, layer + 1, saved.d_residual.values);
    }
    if (!entry.offloaded.empty()) backend.await_transfers();
    if (const Saved::OfBlock* next = i > 0 ? &saved.blocks[i - 1] : nullptr;
        next != nullptr && !next->offloaded.empty()) {
      backend.start_transfer(next->offloaded.data(), next->stored.data, std::ssize(next->offloaded));
    }
    const bool wants_d_x = i > 0 || per_layer_ || !embedding_.trained.empty() || pass.batch.images.wants_gradient;
    if (entry.kept) {
      block.backward(pass, *entry.kept, saved.d_residual, wants_d_x);
    } else {
      for_each_tile(pass, block, saved.mlp_rows, [&](const Pass& tile, int64_t first, int64_t count) {
        const auto tensors = tensors_in(entry.stored.slice_rows(first, count), saved.hidden.columns, {});
        block.backward(tile, block.forward(tile, {.base = tensors.x}, tensors),
                       saved.d_residual.slice_rows(first, count), wants_d_x);
      });
    }
    pass.device.arena().rewind(entry.arena_used);
    if (listener != nullptr && &block == &blocks_of(layer).front()) listener->after_layer(layer);
  }
  if (per_layer_) per_layer_->backward(pass, saved.per_layer, saved.d_residual.values);
  pass.device.place = {"embedding"};
  take_image_gradient(pass, 0, saved.d_residual.values);
  if (!embedding_.trained.empty()) clear_placeholders(pass, saved.d_residual.values);
  for (const auto& [first, gradient, value] : embedding_.trained)
    pass.device.run(op::ScatterRows{saved.d_residual.values, pass.batch.tokens, embedding_scale_, gradient, first});
}

DecoderBytes measure_decoder(const ModelSpec& model, int64_t longest_sample, const DecoderLayout& layout) {
  DryDecoder dry(model, longest_sample, layout);
  DecoderBytes bytes{dry.device.arena().used(), dry.device.pinned().used()};
  for (int layer = 0; layer < dry.decoder.layers(); ++layer)
    bytes.largest_layer = std::max(bytes.largest_layer, std::ssize(dry.decoder.memory_of(layer)));
  return bytes;
}

std::vector<Parameter> list_parameters(const ModelSpec& model) {
  const DryDecoder dry(model, 1, {});
  return {dry.decoder.parameters().all().begin(), dry.decoder.parameters().all().end()};
}

std::set<ParameterId> own_parameters(const DecoderSpec& decoder) {
  std::set<ParameterId> all;
  for (const Parameter& parameter : list_parameters({.decoder = decoder})) {
    if (!parameter.site.is_buffer()) all.emplace(parameter.site, parameter.role);
  }
  return all;
}

}  // namespace burnish
