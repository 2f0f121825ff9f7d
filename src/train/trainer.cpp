#include "train/trainer.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/random.h"
#include "train/preference_passes.h"

namespace burnish {
namespace {

int64_t count_trained_tokens(std::span<const Sample> samples) {
  int64_t count = 0;
  for (const Sample& sample : samples) count += sample.trained_tokens();
  if (count == 0) fail("these {} samples have no trained token", samples.size());
  return count;
}

/// Steps count from 1, so number 0 is free for what all of them share.
uint64_t key_of_step(uint64_t seed, int64_t number) {
  return random_bits(random_key(seed, RandomUse::Dropout), number);
}

/// Weights without masters are updated where they lie, so they cannot take turns in windows.
DecoderLayout layout_of(const ModelSpec& model, const Sharding& sharding) {
  return {sharding.shards_gradients() ? GradientLayout::Windows : GradientLayout::Whole,
          sharding.shards_weights() && model.master_weights};
}

}  // namespace

Trainer::Trainer(Backend& backend, const ModelSpec& model, const Plan& plan, const TrainerOptions& options)
    : plan_(plan),
      model_(model),
      seed_(options.seed),
      ranks_(options.ranks != nullptr ? *options.ranks : alone_),
      device_(backend, plan.arena_bytes(), plan.host_bytes),
      decoder_(device_, model, plan.longest_sample, layout_of(model, options.sharding)) {
  const Share share{ranks_.rank(), options.sharding.ranks};
  if (layout_of(model, options.sharding).layers_in_windows)
    decoder_.use_store(weights_.emplace(device_, ranks_, decoder_, share));
  if (options.trains) {
    optimizer_.emplace(device_, decoder_.parameters(), options.optimizer, plan.state_on_host, share);
    gradients_.emplace(device_, ranks_, decoder_, *optimizer_);
  }
  if (options.trains && options.noise.alpha > 0) noise_.emplace(device_, model, options.noise, key_of_step(seed_, 0));
  start_adapters(device_, decoder_.parameters(), seed_);
}

Optimizer& Trainer::optimizer() {
  if (!optimizer_) fail("this model was set up for evaluation only");
  return *optimizer_;
}

GradientSum& Trainer::gradient_sum() {
  if (!gradients_) fail("this model was set up for evaluation only");
  return *gradients_;
}

void Trainer::check(const Sample& sample) const {
  check_sample(sample, plan_.longest_sample, model_.decoder.vocabulary);
}

double Trainer::sum_of(const Tensor& tensor, bool squares) {
  const Arena::Scope scope(device_.arena());
  const Tensor total = device_.arena().push(DType::F32, 1, 1);
  device_.run(op::Zero{total});
  if (tensor.size() > 0) device_.run(op::Sum{.input = tensor, .squares = squares, .total = total});
  return device_.read(total)[0];
}

double Trainer::run_passes(std::span<const Sample> samples, const std::optional<TrainingPass>& training) {
  for (const Sample& sample : samples) check(sample);
  Arena& arena = device_.arena();
  const Arena::Scope scope(arena);
  decoder_.prepare(device_);
  const auto passes = cut_into_passes(samples, plan_.pass_tokens, ranks_.rank(), ranks_.size());
  if (training) gradient_sum().start(std::ssize(passes), training->accumulates);
  int64_t idle = training ? 0 : idle_passes(ranks_, decoder_, std::ssize(passes));

  // Passes add their sums on the device, so that the host need not wait for each. Reading the total now and then keeps
  // fp32 precise enough for any number of them.
  constexpr size_t kPassesPerRead = 64;
  const Tensor total = arena.push(DType::F32, 1, 1);
  double sum = 0;
  for (size_t i = 0; i < passes.size(); ++i) {
    ranks_.check();
    if (i % kPassesPerRead == 0) device_.run(op::Zero{total});
    const Arena::Scope pass_scope(arena);
    const Arena::Scope pinned_scope(device_.pinned());
    auto [batch, targets] = upload_pass(device_, decoder_, samples, passes[i], training);
    if (targets.rows.columns > 0) {
      const Pass pass{device_, batch, model_.dtype, {training ? model_.dropout : 0, batch.token_keys}};
      const Tensor log_probs = arena.push(DType::F32, 1, targets.rows.columns);
      const Tensor embeddings = training && noise_
                                    ? noise_->embed(decoder_, pass, samples, passes[i], training->dropout_key)
                                    : decoder_.embed(pass);
      const auto saved = decoder_.forward(pass, embeddings, retention(training.has_value()));
      decoder_.head().score(pass, saved.hidden, targets, plan_.head_rows, log_probs);
      device_.run(op::Sum{.input = log_probs, .total = total});
      if (training) decoder_.backward(pass, saved, &gradient_sum());
    } else if (!training) {
      ++idle;
    }
    if ((i + 1) % kPassesPerRead == 0 || i + 1 == passes.size()) sum += device_.read(total)[0];
  }
  if (training) gradient_sum().finish();
  for (; idle > 0; --idle) decoder_.pass_without_tokens(nullptr);
  return ranks_.sum(sum);
}

Loss Trainer::compute_loss(std::span<const Sample> samples, const Objective& objective, std::optional<int64_t> number) {
  const int64_t trained = count_trained_tokens(samples);
  if (!objective.options.is_on()) {
    std::optional<TrainingPass> training;
    if (number) training = {key_of_step(seed_, *number), 1.0F / static_cast<float>(trained)};
    return {-run_passes(samples, training) / trained, trained};
  }
  for (const Sample& sample : samples) check(sample);
  for (const Sample& sample : objective.mismatched) check(sample);
  decoder_.prepare(device_);
  GradientSum* gradients = number ? &gradient_sum() : nullptr;
  return PreferencePasses{device_, decoder_, plan_, model_.dtype, retention(number.has_value()), ranks_, gradients}.run(
      samples, objective);
}

/// The step gives the same bits again, so it is rerun with a look at each op's results.
std::string Trainer::find_fault(std::span<const Sample> samples, const Objective& objective, int64_t number) {
  std::string fault;
  device_.watcher = [&](const Op& op) {
    for (const Tensor& result : results_of(op)) {
      if (!fault.empty() || result.dtype == DType::I32 || std::isfinite(sum_of(result, false))) continue;
      fault = fmt::format("`{}` in the {}", name_of(op), device_.place.part);
      if (device_.place.layer != kNoLayer) fault += fmt::format(" of layer {}", device_.place.layer);
    }
  };
  try {
    compute_loss(samples, objective, number);
  } catch (...) {
    device_.watcher = nullptr;
    throw;
  }
  device_.watcher = nullptr;
  for (const std::string& found : ranks_.exchange(fault)) {
    if (!found.empty()) return found;
  }
  return "the gradient's norm";
}

double Trainer::gradient_norm() { return std::sqrt(ranks_.sum(sum_of(optimizer().gradients(), true))); }

Loss Trainer::add_gradients(std::span<const Sample> samples, int64_t number, double factor) {
  const int64_t trained = count_trained_tokens(samples);
  const auto weight = static_cast<float>(factor / static_cast<double>(trained));
  return {-run_passes(samples, TrainingPass{key_of_step(seed_, number), weight, true}) / trained, trained};
}

StepResult Trainer::step(std::span<const Sample> samples, int64_t number, double learning_rate,
                         const Objective& objective) {
  Optimizer& updater = optimizer();
  StepResult result{.loss = compute_loss(samples, objective, number)};
  result.grad_norm = gradient_norm();
  if (std::isfinite(result.loss.mean) && std::isfinite(result.grad_norm)) {
    updater.update(device_, learning_rate, result.grad_norm);
    if (!ranks_.is_alone()) ranks_.wait(ranks_.start_broadcast(updater.value_pieces()));
  } else {
    result.fault = find_fault(samples, objective, number);
  }
  return result;
}

Loss Trainer::evaluate(std::span<const Sample> samples, const Objective& objective) {
  return compute_loss(samples, objective, std::nullopt);
}

std::vector<Scores> Trainer::score(std::span<const Sample> samples) {
  for (const Sample& sample : samples) check(sample);
  decoder_.prepare(device_);
  return PreferencePasses{device_, decoder_, plan_, model_.dtype, retention(false), ranks_}.score(samples, false);
}

std::vector<float> Trainer::logits(std::span<const int32_t> tokens, int64_t rows) {
  const Sample sample{.input_ids = tokens};
  check(sample);
  const Arena::Scope scope(device_.arena());
  decoder_.prepare(device_);
  const int64_t only_sample = 0;
  const Batch batch = upload_pass(device_, decoder_, {&sample, 1}, {&only_sample, 1}, std::nullopt).batch;
  const Pass pass{device_, batch, model_.dtype};
  const Tensor hidden = decoder_.forward(pass, decoder_.embed(pass), retention(false)).hidden;

  std::vector<float> logits;
  for (int64_t first = hidden.rows - rows; first < hidden.rows; first += plan_.head_rows) {
    const Arena::Scope chunk_scope(device_.arena());
    const Tensor chunk = hidden.slice_rows(first, std::min(plan_.head_rows, hidden.rows - first));
    const std::vector<float> values = device_.read(decoder_.head().logits(pass, chunk));
    logits.insert(logits.end(), values.begin(), values.end());
  }
  return logits;
}

Generator Trainer::generator(bool adapters_off) {
  decoder_.prepare(device_);
  return {device_, decoder_, model_, {plan_.longest_sample, plan_.mlp_rows, adapters_off}};
}

void Trainer::rehearse_generation(int count) {
  const Arena::Scope scope(device_.arena());
  const std::vector<int32_t> ids(plan_.longest_sample);
  for (int i = 0; i < count; ++i) {
    Generator one = generator(i > 0);
    one.logits_after(ids);
    one.logits_after(ids);  // From the cache.
  }
}

Plan Trainer::rehearse(const Plan& plan, const PreferenceOptions& preference, int generators) {
  plan_ = plan;
  // One sample that fills a pass has as many targets as any batch, and no size depends on how samples divide a pass.
  plan_.longest_sample = plan_.pass_tokens;
  const std::vector<int32_t> ids(plan_.pass_tokens);
  const Sample full{ids, ids, preference.has_pairs() ? plan_.pass_tokens / 2 : 0};
  const Objective objective{preference};
  Arena& arena = device_.arena();
  decoder_.reload();
  arena.reset_peak();
  device_.pinned().reset_peak();
  if (optimizer_) {
    step({&full, 1}, 1, 0, objective);
    find_fault({&full, 1}, objective, 1);
  }
  evaluate({&full, 1}, objective);
  // A short pass over quantised weights runs other ops, with workspaces of their own.
  const int64_t short_tokens = model_.quantized.empty() ? 0 : device_.backend().info().short_pass_tokens;
  if (short_tokens > 0 && short_tokens < plan_.pass_tokens) {
    const std::span<const int32_t> few = std::span(ids).first(short_tokens);
    const Sample sample{few, few, preference.has_pairs() ? short_tokens / 2 : 0};
    compute_loss({&sample, 1}, objective, optimizer_ ? std::optional<int64_t>(1) : std::nullopt);
  }

  plan_ = plan;
  rehearse_generation(generators);
  plan_.host_bytes = device_.pinned().peak();
  plan_.state_bytes = 0;
  if (optimizer_) {
    for (const auto& part : optimizer_->state()) plan_.state_bytes += part.tensor.bytes();
  }
  const Parameters& parameters = decoder_.parameters();
  plan_.trainable_bytes = parameters.values().bytes() + parameters.gradients().bytes() +
                          (optimizer_ ? optimizer_->gradient_bytes() : 0) +
                          (plan.state_on_host ? 0 : plan_.state_bytes);
  plan_.weight_bytes = arena.used() - plan_.trainable_bytes;
  plan_.activation_bytes = arena.peak() - arena.used();
  return plan_;
}

}  // namespace burnish
