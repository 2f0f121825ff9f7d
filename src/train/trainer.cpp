#include "train/trainer.h"

#include <cmath>

#include "core/error.h"
#include "core/random.h"
#include "train/preference_objective.h"

namespace burnish {
namespace {

/// Steps count from 1, so number 0 is free for what all of them share.
uint64_t key_of_step(uint64_t seed, int64_t number) {
  return random_bits(random_key(seed, RandomUse::Dropout), number);
}

}  // namespace

Trainer::Trainer(Backend& backend, const ModelSpec& model, const Plan& plan, const TrainerOptions& options)
    : Executor(backend, model, plan, options.sharding, options.ranks, options.can_replan) {
  set_up(plan, options);
  start_adapters(device(), decoder().parameters(), seed_);
}

void Trainer::suspend() {
  noise_.reset();
  gradients_.reset();
  optimizer_.reset();
  release_room();
}

void Trainer::replan(const Plan& plan, const TrainerOptions& options) {
  suspend();
  take_room(plan);
  set_up(plan, options);
}

void Trainer::set_up(const Plan& plan, const TrainerOptions& options) {
  seed_ = options.seed;
  const Share share{ranks().rank(), options.sharding.ranks};
  if (options.trains) {
    optimizer_.emplace(device(), decoder().parameters(), options.optimizer, plan.state_on_host, share);
    gradients_.emplace(device(), ranks(), decoder(), *optimizer_);
  }
  if (options.trains && options.noise.alpha > 0)
    noise_.emplace(device(), model(), options.noise, key_of_step(seed_, 0));
}

Optimizer& Trainer::optimizer() {
  if (!optimizer_) fail("this model was set up for evaluation only");
  return *optimizer_;
}

double Trainer::sum_of(const Tensor& tensor, bool squares) {
  const Arena::Scope scope(device().arena());
  const Tensor total = device().arena().push(DType::F32, 1, 1);
  device().run(op::Zero{total});
  if (tensor.size() > 0) device().run(op::Sum{.input = tensor, .squares = squares, .total = total});
  return device().read(total)[0];
}

Loss Trainer::compute_gradients(std::span<const Sample> samples, const Objective& objective, int64_t number,
                                bool accumulates) {
  if (!gradients_) fail("this model was set up for evaluation only");
  const Training training{*gradients_, key_of_step(seed_, number), noise_ ? &*noise_ : nullptr, accumulates};
  prepare();
  return objective.compute(*this, samples, &training);
}

/// The step gives the same bits again, so it is rerun with a look at each op's results.
std::string Trainer::find_fault(std::span<const Sample> samples, const Objective& objective, int64_t number) {
  std::string fault;
  device().watcher = [&](const Op& op) {
    for (const Tensor& result : results_of(op)) {
      if (!fault.empty() || result.dtype == DType::I32 || std::isfinite(sum_of(result, false))) continue;
      fault = fmt::format("`{}` in the {}", name_of(op), device().place.part);
      if (device().place.layer != kNoLayer) fault += fmt::format(" of layer {}", device().place.layer);
    }
  };
  try {
    compute_gradients(samples, objective, number);
  } catch (...) {
    device().watcher = nullptr;
    throw;
  }
  device().watcher = nullptr;
  for (const std::string& found : ranks().exchange(fault)) {
    if (!found.empty()) return found;
  }
  return "the gradient's norm";
}

double Trainer::gradient_norm() { return std::sqrt(ranks().sum(sum_of(optimizer().gradients(), true))); }

Loss Trainer::add_gradients(std::span<const Sample> samples, int64_t number, double factor) {
  return compute_gradients(samples, NextTokenObjective(factor), number, true);
}

StepResult Trainer::step(std::span<const Sample> samples, int64_t number, double learning_rate,
                         const Objective& objective) {
  Optimizer& updater = optimizer();
  StepResult result{.loss = compute_gradients(samples, objective, number)};
  result.grad_norm = gradient_norm();
  if (std::isfinite(result.loss.mean) && std::isfinite(result.grad_norm)) {
    updater.update(device(), learning_rate, result.grad_norm);
    if (!ranks().is_alone()) ranks().wait(ranks().start_broadcast(updater.value_pieces()));
  } else {
    result.fault = find_fault(samples, objective, number);
  }
  return result;
}

Loss Trainer::evaluate(std::span<const Sample> samples, const Objective& objective) {
  prepare();
  return objective.compute(*this, samples, nullptr);
}

std::vector<Scores> Trainer::score(std::span<const Sample> samples) {
  prepare();
  return score_preferences(*this, samples, false);
}

}  // namespace burnish
