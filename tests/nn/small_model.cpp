#include "nn/small_model.h"

#include <bit>
#include <cmath>
#include <cstdlib>

#include "backends/reference/reference_backend.h"
#include "core/error.h"
#include "core/random.h"
#include "platform/shared_library.h"
#include "train/planner.h"

namespace burnish {
namespace {

Plan measured(const Backend& backend, const ModelSpec& model, const Plan& sizes, const TrainerOptions& options,
              int generators) {
  return measure_plan(backend, model,
                      {.trains = options.trains,
                       .eight_bit_state = options.optimizer.eight_bit,
                       .b_rate_ratio = options.optimizer.b_rate_ratio,
                       .noise_alpha = options.noise.alpha,
                       .generators = generators},
                      sizes);
}

}  // namespace

std::unique_ptr<Backend> make_backend(const std::string& name, int threads, bool bf16_products) {
  if (name == "reference") return std::make_unique<ReferenceBackend>();
  const SharedLibrary module(module_path(name));
  return std::unique_ptr<Backend>(
      module.function<CreateBackend>(kCreateBackendSymbol)({.threads = threads, .bf16_products = bf16_products}));
}

std::unique_ptr<Backend> make_emulated(const std::string& name, const std::string& words) {
  ::setenv("BURNISH_EMULATE", words.c_str(), 1);
  return make_backend(name);
}

ModelSpec plain_model() {
  const LayerSpec layer{.attention = {.query_heads = 4, .key_heads = 2, .head_size = 6, .scale = 0.4F},
                        .mlp = {.width = 19}};
  ModelSpec model{.decoder = {.vocabulary = 23,
                              .width = 14,
                              .norm_epsilon = 1e-5F,
                              .ropes = {{.inverse_frequencies = {1, 0.2F, 0.04F}}},
                              .layers = {layer, layer}}};
  for (const int index : {0, 1}) {
    for (const Path path : projections_of(layer)) model.adapters.push_back({{index, path}, 2, 2});
  }
  return model;
}

ModelSpec elaborate_model() {
  ModelSpec model = plain_model();
  DecoderSpec& decoder = model.decoder;
  decoder.embedding_scale = 3;
  decoder.tied_head = true;
  decoder.norm_gain_offset = 1;
  decoder.ropes.push_back({.inverse_frequencies = {0.5F, 0.1F}, .scale = 1.2F});
  decoder.layers[0].attention = {
      .query_heads = 3, .key_heads = 1, .head_size = 4, .window = 3, .scale = 0.5F, .rope = 1};
  for (LayerSpec& layer : decoder.layers) {
    layer.attention.qk_norm = layer.attention.qkv_bias = layer.attention.output_bias = true;
    layer.mlp = {.width = 21, .activation = op::Activation::GeluTanh, .bias = true};
    layer.post_norms = true;
  }
  model.adapters = {{{0, paths::kQuery}, 3, 1},    {{0, paths::kValue}, 17, 0.25F}, {{0, paths::kUp}, 1, 2},
                    {{0, paths::kDown}, 18, 0.5F}, {{1, paths::kKey}, 4, 1},        {{1, paths::kOutput}, 2, 1.5F},
                    {{1, paths::kGate}, 5, 1},     {{1, paths::kUp}, 2, 1}};
  model.dropout = 0.25F;
  return model;
}

ModelSpec expert_model(DType dtype) {
  LayerSpec layer{
      .attention = {.query_heads = 8, .key_heads = 1, .head_size = 32, .scale = 0.1F, .sinks = true, .is_fused = true},
      .mlp = {.width = 32, .experts = {.count = 8, .chosen = 3, .among_chosen = false}}};
  ModelSpec model{
      .decoder = {.vocabulary = 23,
                  .width = 32,
                  .norm_epsilon = 1e-5F,
                  .ropes = {{.inverse_frequencies = std::vector<float>(8, 0.3F)}},
                  .layers = {layer}},
      .adapters = {{{0, paths::kQueryKeyValue}, 2, 1}, {{0, paths::kExpertGateUp}, 3, 2}, {{1, paths::kExpertDown}, 8, 0.5F}},
      .dtype = dtype};
  layer.mlp = {
      .width = 32, .bias = true, .experts = {.count = 8, .chosen = 2, .is_clamped = true, .inputs_first = true}};
  model.decoder.layers.push_back(layer);
  return model;
}

ModelSpec fully_trained(ModelSpec model) {
  for (const Parameter& parameter : list_parameters({.decoder = model.decoder}))
    model.trained.emplace(parameter.site, parameter.role);
  return model;
}

Rows::Rows(const std::vector<int64_t>& lengths, uint64_t key) {
  for (const int64_t length : lengths) {
    key = random_bits(key, 0);
    std::vector<int32_t> ids(length);
    for (int64_t i = 0; i < length; ++i) ids[i] = static_cast<int32_t>(random_bits(key, i) % 10);
    add(ids, ids);
  }
}

void Rows::add(const std::vector<int32_t>& ids, const std::vector<int32_t>& labels) {
  samples_.push_back({storage_.emplace_back(ids), storage_.emplace_back(labels)});
}

SmallTrainer::SmallTrainer(Backend& backend, const ModelSpec& model, const Plan& sizes, const TrainerOptions& options,
                           int generators)
    : Trainer(backend, model, measured(backend, model, sizes, options, generators), options) {
  Arena& arena = device().arena();
  {
    const Arena::Scope scope(arena);
    const int64_t free_bytes = measured(backend, model, sizes, options, generators).activation_bytes;
    fill(arena.push(DType::F32, 1, free_bytes / size_of(DType::F32)), NAN);
  }
  arena.reset_peak();

  fill_with_random_weights(device(), model, parameters(), 1);
  uint64_t key = 0;
  for (const Parameter& parameter : parameters().all()) {
    if (parameter.role >= Role::Codes) continue;
    const bool is_gain = parameter.role == Role::Weight && parameter.value.rows == 1;
    device().run(op::FillRandom{.target = parameter.value,
                                .key = random_bits(1, ++key),
                                .mean = is_gain ? 1 - model.decoder.norm_gain_offset : 0,
                                .deviation = 0.2F});
  }
}

Tensor SmallTrainer::parameter(Site site, Role role) const {
  for (const Parameter& parameter : parameters().all()) {
    if (parameter.site == site && parameter.role == role) return parameter.value;
  }
  fail("the model has no such parameter");
}

testing::AssertionResult have_same_bits(std::span<const float> left, std::span<const float> right) {
  if (left.empty() || left.size() != right.size()) {
    return testing::AssertionFailure() << "the sizes are " << left.size() << " and " << right.size();
  }
  for (size_t i = 0; i < left.size(); ++i) {
    if (std::bit_cast<uint32_t>(left[i]) == std::bit_cast<uint32_t>(right[i])) continue;
    return testing::AssertionFailure() << "value " << i << " is " << left[i] << " and " << right[i];
  }
  return testing::AssertionSuccess();
}

double relative_distance(std::span<const float> actual, std::span<const float> expected) {
  if (actual.size() != expected.size()) return INFINITY;
  double difference = 0;
  double size = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    difference += std::pow(double{actual[i]} - expected[i], 2);
    size += std::pow(double{expected[i]}, 2);
  }
  return std::sqrt(difference / size);
}

}  // namespace burnish
