#include "nn/decoder.h"

#include <algorithm>

#include "backends/dry/dry_backend.h"

namespace burnish {
namespace {

Tensor add_vocabulary_matrix(const BuildContext& context, Part part) {
  const DecoderSpec& decoder = context.model.decoder;
  const Tensor matrix = context.arena.push(context.model.dtype, decoder.vocabulary, decoder.width);
  context.parameters.add_frozen({kNoLayer, part}, Role::Weight, matrix);
  return matrix;
}

/// transformers rounds the scale to the weights' type, and the models were trained so: sqrt(2560) is 50.5 in bf16.
float rounded_embedding_scale(const ModelSpec& model) {
  const float scale = model.decoder.embedding_scale;
  return model.dtype == DType::BF16 ? to_float(to_bfloat16(scale)) : scale;
}

}  // namespace

Decoder::Decoder(Device& device, const ModelSpec& model, int64_t longest_sample)
    : parameters_(device.arena(), trainable_count(model)),
      embedding_(add_vocabulary_matrix({model, device.arena(), parameters_}, Part::Embedding)),
      embedding_scale_(rounded_embedding_scale(model)),
      head_(embedding_) {
  const BuildContext context{model, device.arena(), parameters_};
  const DecoderSpec& decoder = model.decoder;
  std::vector<Tensor> rotations;
  rotations.reserve(decoder.ropes.size());
  for (const RopeSpec& rope : decoder.ropes) rotations.push_back(push_rotations(device, rope, longest_sample));

  for (int layer = 0; layer < std::ssize(decoder.layers); ++layer) {
    halves_.push_back(HalfBlock::attention(context, layer, rotations.at(decoder.layers[layer].attention.rope)));
    halves_.push_back(HalfBlock::mlp(context, layer));
  }
  final_norm_ = context.add_norm({kNoLayer, Part::FinalNorm}, decoder.width);
  if (!decoder.tied_head) head_ = Head(add_vocabulary_matrix(context, Part::Head));
}

void Decoder::stage_adapters(Device& device) const {
  for (const HalfBlock& half : halves_) half.stage_adapters(device);
}

Tensor Decoder::embed(const Pass& pass) const {
  pass.device.place = {"embedding"};
  const Tensor embeddings = pass.push(embedding_.columns);
  pass.device.run(op::GatherRows{
      .source = embedding_, .indices = pass.batch.tokens, .scale = embedding_scale_, .output = embeddings});
  return embeddings;
}

Decoder::Saved Decoder::forward(const Pass& pass, const Tensor& embeddings, int64_t recomputed) const {
  Arena& arena = pass.device.arena();
  const int64_t width = embeddings.columns;
  int64_t ranks = 0;
  for (const HalfBlock& half : halves_) ranks = std::max(ranks, half.branch_ranks());
  // It lies below the half-blocks, since backward frees each of them as it goes. Until then it holds each branch.
  Saved saved{.d_residual = pass.push(width, ranks)};
  const Tensor& branch = saved.d_residual.values;

  Residual residual{.base = embeddings};
  for (const HalfBlock& half : halves_) {
    const int64_t used = arena.used();
    const Tensor x = residual.addend ? pass.push(width) : residual.base;
    const int64_t used_by_x = arena.used();
    saved.halves.push_back({x, half.forward(pass, residual, x, branch), used});
    if (std::ssize(saved.halves) <= recomputed) {
      saved.halves.back().kept.reset();
      arena.rewind(used_by_x);
    }
    residual = {x, branch};
  }

  pass.device.place = {"final norm"};
  saved.last_x = pass.push(width);
  saved.hidden = pass.push(width);
  pass.device.run(residual.add_norm(saved.last_x, final_norm_, saved.hidden));
  return saved;
}

void Decoder::backward(const Pass& pass, const Saved& saved) const {
  pass.device.place = {"final norm"};
  pass.device.run(op::NormBackward{
      .input = saved.last_x, .norm = final_norm_, .d_output = saved.hidden, .d_input = saved.d_residual.values});

  for (int64_t i = half_blocks() - 1; i >= 0; --i) {
    const auto& [x, kept, arena_used] = saved.halves[i];
    halves_[i].backward(pass, kept ? *kept : halves_[i].forward(pass, {.base = x}, x, {}), saved.d_residual);
    pass.device.arena().rewind(arena_used);
  }
}

std::vector<Parameter> list_parameters(const ModelSpec& model) {
  DryBackend backend;
  Device device(backend, kUnlimitedBytes);
  const Decoder decoder(device, model, 1);
  return {decoder.parameters().all().begin(), decoder.parameters().all().end()};
}

}  // namespace burnish
