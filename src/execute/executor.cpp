#include "execute/executor.h"

#include <algorithm>

#include "execute/image_encoder.h"
#include "execute/passes.h"

namespace burnish {
namespace {

/// Weights without masters are updated where they lie, so they cannot take turns in windows.
DecoderLayout layout_of(const ModelSpec& model, const Plan& plan, const Sharding& sharding = {}) {
  return {sharding.shards_gradients() ? GradientLayout::Windows : GradientLayout::Whole,
          sharding.shards_weights() && model.master_weights, plan.table_on_host};
}

/// What a Decoder on one rank takes.
DecoderBytes bytes_of(const ModelSpec& model, const Plan& plan) {
  return measure_decoder(model, plan.longest_sample, layout_of(model, plan));
}

Device make_device(Backend& backend, const ModelSpec& model, const Plan& plan, bool for_model_alone) {
  const DecoderBytes bytes =
      for_model_alone ? bytes_of(model, plan) : DecoderBytes{plan.arena_bytes(), plan.host_bytes};
  return {backend, bytes.device, bytes.pinned};
}

/// Hands each sample of a pass its own scores.
Weigher by_sample(Device& device, const SampleWeigher& weigh, std::span<const int64_t> indices,
                  const PassInput& input) {
  return [&device, &weigh, indices, &input](std::span<const float> log_probs) {
    const std::vector<float> entropies =
        input.targets.entropies ? device.read(input.targets.entropies) : std::vector<float>();
    std::vector<float> weights;
    int64_t first = 0;
    for (size_t i = 0; i < indices.size(); first += input.target_counts[i++]) {
      TargetScores scores{.log_probs = log_probs.subspan(first, input.target_counts[i])};
      if (!entropies.empty()) scores.entropies = std::span(entropies).subspan(first, input.target_counts[i]);
      std::ranges::copy(weigh(indices[i], scores), std::back_inserter(weights));
    }
    return weights;
  };
}

}  // namespace

Executor::Executor(Backend& backend, const ModelSpec& model, const Plan& plan, const Sharding& sharding, Ranks* ranks,
                   bool can_replan)
    : plan_(plan),
      model_(model),
      ranks_(ranks != nullptr ? *ranks : alone_),
      can_replan_(can_replan),
      positions_(plan.longest_sample),
      device_(make_device(backend, model, plan, can_replan)),
      decoder_(device_, model, plan.longest_sample, layout_of(model, plan, sharding)) {
  if (layout_of(model, plan, sharding).layers_in_windows)
    decoder_.use_store(weights_.emplace(device_, ranks_, decoder_, Share{ranks_.rank(), sharding.ranks}));
  if (const Tower* tower = decoder_.tower()) encoder_ = std::make_shared<ImageEncoder>(*tower, model, positions_);
  if (can_replan) take_room(plan);
}

void Executor::take_room(const Plan& plan) {
  const DecoderBytes taken = bytes_of(model_, plan);
  room_.emplace(device_.backend(), plan.arena_bytes() - taken.device, plan.host_bytes - taken.pinned);
  plan_ = plan;
}

// It is hundreds of tiny kernels, which take the host longer to start than the device to run. Without DoRA they need no
// room on the stack, and so are the same each time.
void Executor::prepare() {
  if (!decoder_.is_loaded() || decoder_.has_store() || model_.dora) return decoder_.prepare(device());
  if (!recorded_prepare_) recorded_prepare_ = device().backend().record([this] { decoder_.prepare(device()); });
  recorded_prepare_();
}

/// Returns false if the pass had nothing to score, and so did not go through the layers.
bool Executor::run_pass(std::span<const Sample> samples, std::span<const int64_t> indices, const Sweep& sweep,
                        const Tensor& total) {
  const Arena::Scope scope(device().arena());
  const Arena::Scope pinned_scope(device().pinned());
  const Training* training = sweep.training;
  const bool is_noisy = training != nullptr && sweep.is_noisy;
  PassInput input = upload_pass(device(), decoder_, samples, indices,
                                {.trains = training != nullptr,
                                 .dropout_key = is_noisy ? training->key : 0,
                                 .target_weight = sweep.weigh ? 1 : sweep.weight,
                                 .scores_prompts = sweep.scores_prompts,
                                 .shares_prompts = sweep.shares_prompts,
                                 .pretended_tokens = pretended_tokens_});
  const Batch& batch = input.batch;
  Targets& targets = input.targets;
  if (targets.rows.columns == 0 && !sweep.weigh) return false;

  Pass pass{device(), batch, model_.dtype, {is_noisy ? model_.dropout : 0, batch.token_keys}, sweep.adapters_off};
  const Tensor log_probs = device().arena().push(DType::F32, 1, targets.rows.columns);
  targets.sharpness = 1 / sweep.temperature;
  if (sweep.measures_entropy) targets.entropies = device().arena().push(DType::F32, 1, targets.rows.columns);
  ImageEncoder::Saved images;
  if (encoder_) {
    images = pretends_images_ ? encoder_->pretend(pass, input.layout, training != nullptr, plan_.largest_image)
                              : encoder_->encode(pass, input.layout, training != nullptr, is_noisy ? training->key : 0);
  }
  const int64_t without_decoder = device().arena().used();
  const Tensor embeddings = is_noisy && training->noise != nullptr
                                ? training->noise->embed(decoder_, pass, samples, indices, training->key)
                                : decoder_.embed(pass);
  const Decoder::Saved saved = decoder_.forward(pass, embeddings, retention(training != nullptr));

  const Head& head = decoder_.head();
  const Weigher weigh = by_sample(device(), sweep.weigh, indices, input);
  if (sweep.weigh && training != nullptr) {
    head.score_and_weigh(pass, saved.hidden, targets, plan_.head_rows, log_probs, weigh);
  } else {
    head.score(pass, saved.hidden, targets, plan_.head_rows, log_probs);
    if (sweep.weigh) weigh(device().read(log_probs));
    if (total) device().run(op::Sum{.input = log_probs, .total = total});
  }
  if (training == nullptr) return true;
  decoder_.backward(pass, saved, &training->gradients);
  device().arena().rewind(without_decoder);
  if (encoder_) encoder_->backward(pass, images, plan_.recomputed > 0);
  return true;
}

std::vector<SourcedImage> Executor::images_in(std::span<const Sample> samples, bool shares_prompts) const {
  std::vector<SourcedImage> images;
  for (const auto& pass : cut_into_passes(samples, plan_.pass_tokens, ranks_.rank(), ranks_.size(), shares_prompts)) {
    for (const int64_t index : pass) {
      const Images& own = samples[index].images;
      for (const PlacedImage& image : own.all) images.push_back({image, own.source->shared_from_this()});
    }
  }
  return images;
}

void Executor::read_ahead(std::span<const Sample> samples) {
  if (encoder_) upcoming_ = images_in(samples, false);
}

void Executor::keep_image_vectors(int64_t bytes) {
  if (encoder_) encoder_->keep_up_to(bytes);
}

double Executor::run(std::span<const Sample> samples, const Sweep& sweep) {
  for (const Sample& sample : samples)
    check_sample(sample, plan_.longest_sample, model_.decoder.vocabulary, encoder_ ? plan_.largest_image : 0);
  if (encoder_) {
    std::vector<SourcedImage> images = images_in(samples, sweep.shares_prompts);
    images.insert(images.end(), upcoming_.begin(), upcoming_.end());
    encoder_->expect(std::move(images));
  }
  const Arena::Scope scope(device().arena());
  const auto passes = cut_into_passes(samples, plan_.pass_tokens, ranks_.rank(), ranks_.size(), sweep.shares_prompts);
  const Training* training = sweep.training;
  if (training != nullptr) training->gradients.start(std::ssize(passes), training->accumulates);
  // Ranks that share their weights must all go through the layers equally often. In training, the sink sees to that.
  const bool keeps_step = training == nullptr && decoder_.has_store();
  auto rounds = keeps_step ? static_cast<int64_t>(ranks_.maximum(static_cast<double>(passes.size()))) : 0;

  // Passes add their sums on the device, so that the host need not wait for each. Reading the total now and then keeps
  // fp32 precise enough for any number of them.
  constexpr size_t kPassesPerRead = 64;
  const Tensor total = sweep.weigh ? Tensor{} : device().arena().push(DType::F32, 1, 1);
  double sum = 0;
  for (size_t i = 0; i < passes.size(); ++i) {
    ranks_.check();
    if (total && i % kPassesPerRead == 0) device().run(op::Zero{total});
    if (run_pass(samples, passes[i], sweep, total)) --rounds;
    if (total && ((i + 1) % kPassesPerRead == 0 || i + 1 == passes.size())) sum += device().read(total)[0];
  }
  if (training != nullptr) training->gradients.finish();
  for (; rounds > 0; --rounds) decoder_.pass_without_tokens(nullptr);
  return total ? ranks_.sum(sum) : 0;
}

std::vector<float> Executor::logits(std::span<const int32_t> tokens, int64_t rows, const Images& images) {
  const Sample sample{.input_ids = tokens, .images = images};
  check_sample(sample, plan_.longest_sample, model_.decoder.vocabulary, encoder_ ? plan_.largest_image : 0);
  const Arena::Scope scope(device().arena());
  prepare();
  const int64_t only_sample = 0;
  const PassInput input = upload_pass(device(), decoder_, {&sample, 1}, {&only_sample, 1});
  Pass pass{device(), input.batch, model_.dtype};
  if (encoder_) encoder_->encode(pass, input.layout, false);
  const Tensor hidden = decoder_.forward(pass, decoder_.embed(pass), retention(false)).hidden;

  std::vector<float> logits;
  for (int64_t first = hidden.rows - rows; first < hidden.rows; first += plan_.head_rows) {
    const Tensor chunk = hidden.slice_rows(first, std::min(plan_.head_rows, hidden.rows - first));
    const std::vector<float> values = decoder_.head().read_logits(pass, chunk);
    logits.insert(logits.end(), values.begin(), values.end());
  }
  return logits;
}

GenerationRunner Executor::generation_runner(bool adapters_off, std::optional<GenerationSizes> sizes) {
  prepare();
  return {device(),
          decoder_,
          model_,
          {sizes.value_or(plan_.generation), plan_.mlp_rows, adapters_off, encoder_.get(),
           encoder_ ? plan_.largest_image : 0}};
}

}  // namespace burnish
