#include "check/self_check.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>
#include <utility>

#include "check/random_images.h"
#include "check/random_samples.h"
#include "check/small_tower.h"
#include "train/trainer.h"

namespace burnish {
namespace {

constexpr int64_t kWidth = 64;
constexpr int64_t kVocabulary = 80;
constexpr int64_t kMostRank = 80;  // Larger ranks only repeat what the kernels do for this one.
constexpr int64_t kWindow = 40;
constexpr int64_t kExperts = 8;

/// One sample spans several tiles of every attention kernel, and none ends with a tile.
constexpr int64_t kSampleLengths[] = {3, 131, 9};
constexpr int64_t kKeptScores = int64_t{256} * 256;  // Enough for them.

/// A model with a tower gets one more sample, which never shares a pass with the longest of those. The first image has
/// patches for several tiles, and the second lies across the edge of one.
constexpr int64_t kImageSampleLength = 75;
constexpr ImageGrid kLargestImage{5, 7};
constexpr PlacedImage kImages[] = {{.key = {1}, .first = 5, .grid = kLargestImage},
                                   {.key = {2}, .first = 61, .grid = {3, 2}}};

void shrink(AttentionSpec& attention) {
  const int64_t group = attention.query_heads > attention.key_heads ? 2 : 1;
  attention.key_heads = std::min<int64_t>(attention.key_heads, 2);
  attention.query_heads = group * attention.key_heads;
  if (attention.slides()) attention.window = kWindow;
  if (attention.latent) attention.latent->query_rank = attention.latent->key_rank = kWidth;
}

void shrink(DeltaNetSpec& delta_net) {
  // With fewer, the widths of the projections would not be those that FP8 takes.
  constexpr int64_t kHeads = 16;
  if (delta_net.value_heads <= kHeads) return;
  delta_net.key_heads = delta_net.value_heads > delta_net.key_heads ? kHeads / 2 : kHeads;
  delta_net.value_heads = kHeads;
}

void shrink(ConvolutionSpec& /*convolution*/) {}

void shrink(PerLayerInputSpec& /*input*/) {}

void shrink(MlpSpec& mlp) { mlp.width = kWidth; }

void shrink(ExpertsSpec& experts) {
  experts.width = kWidth;
  experts.count = std::min(experts.count, kExperts);
  experts.chosen = std::min<int64_t>(experts.chosen, 2);
  if (experts.shared) shrink(experts.shared->mlp);
}

/// What decides which kernels a layer runs: its shrunken spec, and which of its modules are adapted, quantised and
/// trained.
using LayerKind = std::tuple<LayerSpec, std::set<Path>, std::set<Path>, std::set<std::pair<Path, Role>>>;

LayerKind kind_of(const ModelSpec& model, int layer) {
  LayerKind kind{model.decoder.layers[layer], {}, {}, {}};
  auto& [spec, adapted, quantized, trained] = kind;
  for (BlockSpec& block : spec.blocks) std::visit([](auto& branch) { shrink(branch); }, block.branch);
  for (const AdapterSpec& adapter : model.adapters) {
    if (adapter.site.layer == layer) adapted.insert(adapter.site.path);
  }
  for (const QuantizedSpec& matrix : model.quantized) {
    if (matrix.site.layer == layer) quantized.insert(matrix.site.path);
  }
  for (const auto& [site, role] : model.trained) {
    if (site.layer == layer) trained.emplace(site.path, role);
  }
  return kind;
}

/// The model with only the first layer of each kind, shrunken.
ModelSpec with_one_layer_of_each_kind(const ModelSpec& model) {
  ModelSpec few = model;
  few.decoder.layers.clear();
  std::vector<LayerKind> kinds;
  std::map<int, int> places = {{kNoLayer, kNoLayer}};
  for (int layer = 0; layer < std::ssize(model.decoder.layers); ++layer) {
    LayerKind kind = kind_of(model, layer);
    if (std::ranges::count(kinds, kind) > 0) continue;
    places[layer] = static_cast<int>(kinds.size());
    few.decoder.layers.push_back(std::get<LayerSpec>(kinds.emplace_back(std::move(kind))));
  }
  for (AttentionSpec& attention : few.decoder.all<AttentionSpec>())
    attention.keys_from = places.at(attention.keys_from);
  const auto keep = [&](auto& specs) {
    std::erase_if(specs, [&](const auto& spec) { return !places.contains(spec.site.layer); });
    for (auto& spec : specs) spec.site.layer = places.at(spec.site.layer);
  };
  keep(few.adapters);
  keep(few.quantized);
  few.trained.clear();
  for (const auto& [site, role] : model.trained) {
    if (places.contains(site.layer)) few.trained.emplace(Site{places.at(site.layer), site.path}, role);
  }
  return few;
}

ModelSpec shrunk(const ModelSpec& model) {
  ModelSpec small = with_one_layer_of_each_kind(model);
  small.decoder.width = kWidth;
  small.decoder.vocabulary = kVocabulary;
  if (small.decoder.tower) shrink_tower(small, kLargestImage.columns);
  for (AttentionSpec& attention : small.decoder.all<AttentionSpec>()) {
    if (attention.sinks && !model.trained.empty()) attention.query_heads = 8;  // A GPU trains whole chunks.
  }
  for (RopeSpec& rope : small.decoder.ropes) rope.query_period = std::min(rope.query_period, kWindow);
  for (auto& [path, tokens] : small.trained_tokens) tokens = {kVocabulary - 3, kVocabulary - 2};
  for (AdapterSpec& adapter : small.adapters) {
    adapter.rank = std::min(adapter.rank, kMostRank);
    adapter.scale = 2;
  }
  return small;
}

/// Values with which every term of every op matters.
void fill_parameters(Device& device, const ModelSpec& model, const Parameters& parameters) {
  fill_with_random_weights(device, model, parameters, 0, 1 / std::sqrt(float{kWidth}));
  uint64_t key = 0;
  for (const Parameter& parameter : parameters.all()) {
    if (parameter.role == Role::LoraB) device.run(op::FillRandom{parameter.value, ++key, 0, 0.05F});
    if (parameter.role == Role::Bias && parameter.site.is_of_experts())  // It reaches the GLU's limits.
      device.run(op::FillRandom{parameter.value, ++key, 0, 4});
    const Path path = parameter.site.path;
    if (parameter.role != Role::Weight || parameter.value.rows > 1 || path.kind() == Path::Kind::Matrix) continue;
    if (path.is_of_tower() && parameter.value.size() == 1) continue;  // A clamp's bound.
    const bool is_rate = path == DeltaNetSpec().log_rates;            // A state must outlast a chunk of the scan.
    device.run(op::FillRandom{parameter.value, ++key, is_rate ? -4 : 1 - model.decoder.gain_offset_of(path), 0.2F});
  }
}

/// Prompts, a prompt's rest beside a new token, and new tokens alone, with pages that are out of order.
void check_generation(GenerationRunner runner, std::span<const int32_t> ids, const Images& images) {
  const int32_t first_pages[] = {4, 0, 2, 3};
  const int32_t second_pages[] = {1};
  const op::Draw greedy{.repetition_penalty = 1.3F};
  const op::Draw drawn{.key = 1, .temperature = 2, .top_k = 30, .top_p = 0.8F};
  runner.write_text(0, ids.first(50));
  runner.write_text(1, ids.last(3));
  runner.run({{1, 0, 3, false, second_pages, greedy}, {0, 0, 45, false, first_pages}});
  runner.run({{1, 3, 1, false, second_pages, drawn}, {0, 45, 5, false, first_pages, greedy}});
  runner.run({{0, 50, 1, false, first_pages, drawn}, {1, 4, 1, false, second_pages, op::Draw{}}});
  if (!images.empty())
    runner.run({{1, 0, 3, false, second_pages}, {0, 2, 43, false, first_pages, greedy, images.within(45)}});
}

void check_step(Backend& comparer, const ModelSpec& model, Workload workload) {
  const int64_t tokens = kSampleLengths[0] + kSampleLengths[1];  // So a second pass adds to the first's gradients.
  const std::optional<TowerSpec>& tower = model.decoder.tower;
  workload.largest_image = tower ? kLargestImage.tokens() : 0;
  const Plan sizes{.longest_sample = std::ranges::max(kSampleLengths),
                   .pass_tokens = tokens,
                   .head_rows = tokens,
                   .keeps_branches = model.decoder.has_post_norms(),
                   .kept_scores = kKeptScores,
                   .generation = {.longest = 52, .texts = 2, .pages = 5, .pass_tokens = 48}};
  Trainer trainer(comparer, model, measure_plan(comparer, model, workload, sizes),
                  {.optimizer = {.weight_decay = 1, .eight_bit = workload.eight_bit_state}, .trains = workload.trains});
  fill_parameters(trainer.device(), model, trainer.decoder().parameters());
  const RandomSamples texts(kSampleLengths, kVocabulary);
  std::vector<Sample> samples(texts.all().begin(), texts.all().end());
  const auto source = tower ? std::make_shared<RandomImages>(tower->patches.token_side()) : nullptr;
  if (tower) {
    samples.push_back(samples[1].part(0, kImageSampleLength));
    samples.back().images = {kImages, source.get()};
  }
  if (workload.trains && trainable_count(model) > 0) {
    trainer.step(samples, 1, 0.1);
    trainer.optimizer().update(trainer.device(), 0.1, 1);  // This one starts from moments that are not zero.
  } else {
    trainer.evaluate(samples);
  }
  for (int i = 0; i < workload.generators; ++i)
    check_generation(trainer.generation_runner(i > 0), samples[1].input_ids, samples.back().images);
}

/// These kernels take their number of threads from the length of a row.
void check_long_rows(Backend& comparer, const ModelSpec& model) {
  constexpr int64_t kRows = 2;
  const int64_t width = model.decoder.width;
  const int64_t vocabulary = model.decoder.vocabulary;
  Device device(comparer, (kRows * (vocabulary + 3 * width) + width) * size_of(DType::F32) + 24 * kAlignment);
  uint64_t key = 0;
  const auto random = [&](DType dtype, int64_t rows, int64_t columns) {
    const Tensor tensor = device.arena().push(dtype, rows, columns);
    device.run(op::FillRandom{.target = tensor, .key = ++key});
    return tensor;
  };
  const op::AddNorm norm{.input = random(model.dtype, kRows, width),
                         .norm = {random(DType::F32, 1, width), 0, model.decoder.norm_epsilon},
                         .output = random(model.dtype, kRows, width)};
  if (comparer.unsupported_reason(norm).empty()) {  // If not, the planner will refuse the model.
    device.run(norm);
    device.run(op::NormBackward{norm.input, norm.norm, norm.output, {}, random(model.dtype, kRows, width)});
  }
  const Tensor targets = device.arena().push(DType::I32, 1, kRows);
  const int32_t ids[kRows] = {0, static_cast<int32_t>(vocabulary - 1)};
  comparer.upload(ids, targets);
  op::CrossEntropy loss{random(model.dtype, kRows, vocabulary), targets, random(DType::F32, 1, kRows),
                        random(DType::F32, 1, kRows), model.decoder.logit_cap};
  device.run(loss);

  // What `rl` adds: a temperature, entropies, and gathers that weigh and sum.
  device.run(op::FillRandom{.target = loss.logits, .key = ++key});
  loss.sharpness = 1.25F;
  loss.entropies = random(DType::F32, 1, kRows);
  device.run(loss);
  const auto vector_of = [&](const std::array<int32_t, kRows + 1>& values) {
    const Tensor vector = device.arena().push(DType::I32, 1, std::ssize(values));
    comparer.upload(values.data(), vector);
    return vector;
  };
  const op::GatherRows sum{norm.input, vector_of({1, 0, 1}), 1, norm.output, loss.weights, vector_of({0, 1, 3})};
  if (comparer.unsupported_reason(sum).empty()) device.run(sum);
}

/// Likewise a tower's LayerNorm.
void check_tower_rows(Backend& comparer, const TowerSpec& tower, DType dtype) {
  constexpr int64_t kRows = 2;
  const int64_t width = width_after(tower.stem, tower.patches.values(), tower.patches);
  Device device(comparer, (4 * kRows + 2) * width * size_of(DType::F32) + 12 * kAlignment);
  uint64_t key = 0;
  const auto random = [&](DType type, int64_t rows) {
    const Tensor tensor = device.arena().push(type, rows, width);
    device.run(op::FillRandom{.target = tensor, .key = ++key, .mean = 1});
    return tensor;
  };
  const op::LayerNorm norm{random(dtype, kRows), random(DType::F32, 1), random(DType::F32, 1), 1e-6F,
                           random(dtype, kRows)};
  if (!comparer.unsupported_reason(norm).empty()) return;
  device.run(norm);
  device.run(op::LayerNormBackward{norm, norm.output, random(dtype, kRows), random(dtype, kRows)});
}

/// On random values. A real step's factors may lack full rank, and their inverse roots then magnify rounding.
void check_polora(Backend& comparer, const ModelSpec& model) {
  const auto rank = static_cast<int32_t>(std::ranges::max(model.adapters, {}, &AdapterSpec::rank).rank);
  const int32_t columns = 4 * rank + 259;  // More than a tile.
  const int64_t count = int64_t{2} * rank * columns;
  Device device(comparer, 4 * count * size_of(DType::F32) + 8 * kAlignment);
  const op::PoLora::Factor factors[] = {{rank, columns, 0, columns, 1, 0},
                                        {rank, columns, rank * columns, 1, rank, columns}};
  op::PoLora polora{.pairs = device.arena().push(DType::I32, 1, op::PoLora::kPairColumns),
                    .largest_rank = rank,
                    .curvature = device.arena().push(DType::F32, 1, int64_t{2} * columns),
                    .gradient_scale = 0.5,
                    .rate = 1,
                    .beta1 = 0.9};
  comparer.upload(factors, polora.pairs);
  device.run(op::FillRandom{polora.curvature, 0, 1, 0.1F});
  uint64_t key = 0;
  for (Tensor* vector : {&polora.values, &polora.gradients, &polora.mean}) {
    *vector = device.arena().push(DType::F32, 1, count);
    device.run(op::FillRandom{*vector, ++key, 0, 0.05F});
  }
  device.run(polora);
}

/// The ops that others may take in, alone, so that a fault of theirs is found under their own name.
void check_neighbours(Backend& comparer) {
  constexpr int64_t kRows = 3;
  Device device(comparer, 16 * kRows * kWidth * size_of(DType::F32));
  uint64_t key = 0;
  const auto random = [&](DType dtype = DType::BF16) {
    const Tensor tensor = device.arena().push(dtype, kRows, kWidth);
    device.run(op::FillRandom{.target = tensor, .key = ++key});
    return tensor;
  };
  const op::Rope rope{random(), device.arena().push(DType::I32, 1, kRows), random(DType::F32), 1};
  device.run(op::Zero{rope.positions});
  device.run(op::RopeBackward{rope, random()});
  device.run(op::Glu{.gate = random(), .up = random(), .output = random()});
}

}  // namespace

void check_kernels(Backend& backend, const ModelSpec& model, const Workload& workload, KernelFindings& findings) {
  Comparer comparer(backend, findings);
  Workload with_adamw = workload;
  with_adamw.polora = false;
  // A replacement must also pass the calls that came before the fault.
  size_t known_faults = 0;
  do {
    known_faults = findings.faults.size();
    if (model.dtype == DType::BF16 && comparer.info().fuses_neighbours) check_neighbours(comparer);
    ModelSpec small = shrunk(model);
    // Its matrices are all too narrow for bytes, and the real model may have both kinds.
    if (is_byte(small.products) && small.narrowest_bytes > 0) check_step(comparer, small, with_adamw);
    small.narrowest_bytes = 0;
    check_step(comparer, small, with_adamw);
    if (workload.trains && workload.polora && !model.adapters.empty()) check_polora(comparer, small);
    check_long_rows(comparer, model);
    if (model.decoder.tower) check_tower_rows(comparer, *model.decoder.tower, model.dtype);
  } while (findings.faults.size() > known_faults);
}

}  // namespace burnish
