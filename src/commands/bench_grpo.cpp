#include "commands/bench_grpo.h"

#include <algorithm>

#include "check/random_samples.h"
#include "core/error.h"
#include "run/rollouts/sampling.h"
#include "run/stopwatch.h"
#include "train/policy_objective.h"

namespace burnish {
namespace {

constexpr double kPolicyRate = 1e-6;

struct Timing {
  double sampling = 0;
  double update = 0;
  Loss loss{};

  double whole() const { return sampling + update; }
};

std::vector<Completion> sample_batch(Trainer& trainer, const BenchOptions& options, int64_t vocabulary, uint64_t key) {
  RandomSamples prompts(std::vector(options.batch, options.sequence_len), vocabulary);
  prompts.draw(key);
  std::vector<Completion> completions;
  for (const Sample& prompt : prompts.all())
    completions.insert(completions.end(), options.group, completion_of(prompt.input_ids));
  std::vector<Turn> turns;
  for (Completion& completion : completions) {
    completion.advantage = random_signed_unit(~key, turns.size());
    turns.push_back({&completion, options.generate, random_bits(key, turns.size())});
  }
  const Arena::Scope scope(trainer.device().arena());
  Generator generator(trainer);
  sample_turns(generator, turns, {.temperature = 1}, {});
  return completions;
}

Timing take_step(Session& session, const BenchOptions& options, Profiler& profiler, int64_t number) {
  Trainer& trainer = session.trainer();
  const Stopwatch stopwatch;
  const std::vector<Completion> completions =
      sample_batch(trainer, options, session.plan().spec.decoder.vocabulary, key_of_answer(0, number));
  Timing timing{.sampling = stopwatch.seconds()};
  profiler.reset();
  Backend& backend = trainer.device().backend();
  const int64_t start = backend.mark_time();
  const StepResult result =
      trainer.step(samples_of(completions), number, kPolicyRate, PolicyObjective({}, completions));
  backend.seconds_between(start, backend.mark_time());  // The step returns before the device has made the update.
  if (!result.fault.empty()) fail("in step {}, {} is not finite", number, result.fault);
  timing.update = stopwatch.seconds() - timing.sampling;
  timing.loss = result.loss;
  return timing;
}

}  // namespace

Needs needs_of_grpo(const BenchOptions& options, Needs needs) {
  const int64_t completions = options.batch * options.group;
  needs.longest_sample = options.sequence_len + options.generate;
  needs.step_tokens = completions * needs.longest_sample;
  needs.preference = {.method = Method::Grpo, .beta = 0};
  needs.generators = 1;
  needs.demand = demand_of_groups(completions, options.group, options.sequence_len, options.generate);
  return needs;
}

void time_grpo(Session& session, const BenchOptions& options, Profiler& profiler, BenchResult& result) {
  std::vector<Timing> timings;
  for (int64_t step = 0; step < options.warm_up + options.steps; ++step) {
    const Timing timing = take_step(session, options, profiler, step + 1);
    if (step >= options.warm_up) timings.push_back(timing);
  }
  std::ranges::sort(timings, {}, &Timing::whole);
  const Timing& median = timings[timings.size() / 2];
  result.sampling_seconds = median.sampling;
  result.update_seconds = median.update;
  result.tokens_per_second = static_cast<double>(median.loss.trained_tokens) / median.whole();
  result.loss = median.loss.mean;
  result.metrics = median.loss.metrics;
}

}  // namespace burnish
