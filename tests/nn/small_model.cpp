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
                       .generators = generators,
                       .largest_image = sizes.largest_image},
                      sizes);
}

/// The decoder with a width of 32, and adapters on every projection.
ModelSpec adapted(DecoderSpec decoder, DType dtype) {
  decoder.vocabulary = 23;
  decoder.width = 32;
  // DeltaNet's first output is a multiple of q · k, so its norm would otherwise jump where that changes sign.
  decoder.norm_epsilon = 4e-3F;
  ModelSpec model{.decoder = std::move(decoder), .dtype = dtype};
  for (const Site site : model.decoder.projection_sites()) model.adapters.push_back({site, 4, 1});
  return model;
}

std::unique_ptr<Backend> load(const std::string& name, const BackendOptions& options) {
  if (name == "reference") return std::make_unique<ReferenceBackend>();
  const SharedLibrary module(module_path(name));
  return std::unique_ptr<Backend>(module.function<CreateBackend>(kCreateBackendSymbol)(options));
}

}  // namespace

std::unique_ptr<Backend> make_backend(const std::string& name, int threads, bool bf16_products) {
  return load(name, {.threads = threads, .bf16_products = bf16_products});
}

std::unique_ptr<Backend> make_emulated(const std::string& name, const std::string& words, bool fp16_products) {
  ::setenv("BURNISH_EMULATE", words.c_str(), 1);
  return load(name, {.threads = 2, .fp16_products = fp16_products});
}

ModelSpec plain_model() {
  const LayerSpec layer =
      pre_norm_layer({.query_heads = 4, .key_heads = 2, .head_size = 6, .scale = 0.4F}, MlpSpec{.width = 19});
  ModelSpec model{.decoder = {.vocabulary = 23,
                              .width = 14,
                              .norm_epsilon = 1e-5F,
                              .ropes = {{.inverse_frequencies = {1, 0.2F, 0.04F}}},
                              .layers = {layer, layer}}};
  for (const Site site : model.decoder.projection_sites()) model.adapters.push_back({site, 2, 2});
  return model;
}

ModelSpec elaborate_model() {
  ModelSpec model = plain_model();
  DecoderSpec& decoder = model.decoder;
  decoder.embedding_scale = 3;
  decoder.tied_head = true;
  decoder.norm_gain_offset = 1;
  decoder.ropes.push_back({.inverse_frequencies = {0.5F, 0.1F}, .scale = 1.2F});
  const MlpSpec mlp{.width = 21, .activation = op::Activation::GeluTanh, .bias = true};
  const auto layer_with = [&](AttentionSpec attention) {
    attention.qk_norm = QkNorm::EachHead;
    attention.qkv_bias = attention.output_bias = true;
    return LayerSpec{
        {{paths::kInputNorm, attention, paths::kPostAttentionNorm}, {paths::kPreMlpNorm, mlp, paths::kPostMlpNorm}}};
  };
  decoder.layers = {
      layer_with({.query_heads = 3, .key_heads = 1, .head_size = 4, .window = 3, .scale = 0.5F, .rope = 1}),
      layer_with(*decoder.layers[1].find<AttentionSpec>())};
  model.adapters = {{{0, paths::kQuery}, 3, 1},    {{0, paths::kValue}, 17, 0.25F}, {{0, paths::kUp}, 1, 2},
                    {{0, paths::kDown}, 18, 0.5F}, {{1, paths::kKey}, 4, 1},        {{1, paths::kOutput}, 2, 1.5F},
                    {{1, paths::kGate}, 5, 1},     {{1, paths::kUp}, 2, 1}};
  model.dropout = 0.25F;
  return model;
}

ModelSpec expert_model(DType dtype) {
  const AttentionSpec attention{.query_heads = 8,
                                .key_heads = 1,
                                .head_size = 32,
                                .scale = 0.1F,
                                .sinks = paths::kSinks,
                                .qkv = {paths::kQueryKeyValue}};
  const ExpertsSpec as_in_qwen{.count = 8, .chosen = 3, .width = 32, .among_chosen = false};
  const ExpertsSpec as_in_gpt_oss{
      .count = 8, .chosen = 2, .width = 32, .bias = true, .is_clamped = true, .inputs_first = true};
  ModelSpec model{
      .decoder = {.vocabulary = 23,
                  .width = 32,
                  .norm_epsilon = 1e-5F,
                  .ropes = {{.inverse_frequencies = std::vector<float>(8, 0.3F)}},
                  .layers = {pre_norm_layer(attention, as_in_qwen), pre_norm_layer(attention, as_in_gpt_oss)}},
      .adapters = {{{0, paths::kQueryKeyValue}, 2, 1},
                   {{0, paths::kExpertGateUp}, 3, 2},
                   {{1, paths::kExpertDown}, 8, 0.5F}},
      .dtype = dtype};
  return model;
}

ModelSpec uneven_model(DType dtype) {
  const AttentionSpec attention{
      .query_heads = 2, .key_heads = 1, .head_size = 32, .scale = 0.2F, .qk_norm = QkNorm::AllHeads};
  const MlpSpec mlp{.width = 48};
  const MlpSpec other{.width = 16, .gate_up = {Path("other.input")}, .down = Path("other.output")};
  const LayerSpec of_one{{{.norm = paths::kInputNorm, .branch = mlp, .scale = 0.7F}}};
  const LayerSpec of_three{{{.branch = attention, .post_norm = paths::kPostAttentionNorm},
                            {.branch = mlp, .post_norm = paths::kPostMlpNorm, .scale = 0.5F},
                            {.branch = other}}};
  ModelSpec model{.decoder = {.vocabulary = 23,
                              .width = 32,
                              .logit_scale = 0.6F,
                              .norm_epsilon = 1e-5F,
                              .ropes = {{.inverse_frequencies = std::vector<float>(16, 0.3F),
                                         .query_growth = 0.4F,
                                         .query_period = 3}},
                              .layers = {of_one, of_three}},
                  .dtype = dtype};
  for (const Site site : model.decoder.projection_sites()) model.adapters.push_back({site, 2, 1});
  return model;
}

ModelSpec hybrid_model(DType dtype) {
  const AttentionSpec attention{.query_heads = 2, .key_heads = 2, .head_size = 32, .scale = 0.2F};
  AttentionSpec gated = attention;
  gated.key_heads = 1;
  gated.qk_norm = QkNorm::EachHead;
  gated.is_gated = true;
  AttentionSpec latent = attention;
  latent.latent = {.query_rank = 16, .key_rank = 32, .rotated = 16, .adjacent_pairs = true, .norm_epsilon = 0.1F};
  const auto layer_of = [](const auto& mixer) { return LayerSpec{{{.norm = paths::kInputNorm, .branch = mixer}}}; };
  return adapted({.norm_gain_offset = 1,
                  .ropes = {{.inverse_frequencies = std::vector<float>(8, 0.3F)}},
                  .layers = {layer_of(DeltaNetSpec{2, 4, 32, 32, 4}), layer_of(gated), layer_of(ConvolutionSpec{3}),
                             layer_of(latent)}},
                 dtype);
}

ModelSpec sharing_model(DType dtype) {
  AttentionSpec source{.query_heads = 2,
                       .key_heads = 1,
                       .head_size = 32,
                       .scale = 0.2F,
                       .qk_norm = QkNorm::EachHead,
                       .value_norm = true,
                       .keys_are_values = true};
  AttentionSpec reader = source;
  source.shares_keys = true;
  reader.keys_from = 0;
  const auto layer_of = [](const AttentionSpec& attention) {
    return LayerSpec{{{paths::kInputNorm, attention, paths::kPostAttentionNorm},
                      {.branch = PerLayerInputSpec{16},
                       .post_norm = paths::kPostMlpNorm,
                       .stream_scale = Path("layer_scalar", Path::Kind::Buffer)}}};
  };
  return adapted({.logit_cap = 2,
                  .ropes = {{.inverse_frequencies = std::vector<float>(16, 0.3F)}},
                  .layers = {layer_of(source), layer_of(reader), layer_of(reader)}},
                 dtype);
}

ModelSpec shared_expert_model(DType dtype) {
  const auto norm = [](std::string_view name) { return Path(name, Path::Kind::Norm); };
  const ExpertsSpec plain{.count = 8, .chosen = 2, .width = 32, .shared = SharedExpertSpec{.mlp = {.width = 32}}};
  ExpertsSpec gated = plain;
  gated.shared = {.mlp = {.width = 32}, .gate = Path("shared_gate")};
  ExpertsSpec sigmoid = plain;
  sigmoid.scoring = op::Scoring::Sigmoid;
  sigmoid.weight_scale = 1.8F;
  sigmoid.choice_bias = Path("choice_bias", Path::Kind::Buffer);
  ExpertsSpec normed = plain;
  normed.logit_scale = 0.7F;
  normed.expert_scales = Path("expert_scales", Path::Kind::Vector);
  normed.router_norm = norm("router_norm");
  normed.norm = norm("experts_norm");
  normed.post_norm = norm("experts_post_norm");
  normed.shared = {.mlp = {.width = 32}, .norm = norm("shared_norm"), .post_norm = norm("shared_post_norm")};
  return adapted({.layers = {{{{paths::kInputNorm, gated}}},
                             {{{paths::kInputNorm, sigmoid}}},
                             {{{.branch = normed, .post_norm = paths::kPostMlpNorm}}}}},
                 dtype);
}

ModelSpec fully_trained(ModelSpec model) {
  model.trained = own_parameters(model.decoder);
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

void Rows::add(const std::vector<int32_t>& ids, const std::vector<int32_t>& labels, OwnedImages images) {
  samples_.push_back(
      {storage_.emplace_back(ids), storage_.emplace_back(labels), 0, images_.emplace_back(std::move(images)).view()});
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
    const Path path = parameter.site.path;
    if (parameter.role >= Role::Codes || (path.is_of_tower() && parameter.site.is_buffer())) continue;
    const bool is_gain =
        parameter.role == Role::Weight && parameter.value.rows == 1 && path.kind() != Path::Kind::Matrix;
    float mean = is_gain ? 1 - model.decoder.gain_offset_of(path) : 0;
    if (path == DeltaNetSpec().log_rates) mean = -1;  // A state lasts for several tokens.
    device().run(
        op::FillRandom{.target = parameter.value, .key = random_bits(1, ++key), .mean = mean, .deviation = 0.2F});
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
