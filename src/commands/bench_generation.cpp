#include "commands/bench_generation.h"

#include <set>

#include "check/random_samples.h"
#include "core/arithmetic.h"
#include "core/error.h"
#include "generate/generator.h"
#include "run/stopwatch.h"

namespace burnish {
namespace {

/// A step is recorded at its second coming, and the device is a step ahead.
constexpr int64_t kUntimedSteps = 4;

}  // namespace

// The first texts go on while the others' prompts are computed: at most a token for each of those.
Needs needs_of_generation(const BenchOptions& options) {
  const int64_t longest =
      options.sequence_len + options.generate + 2 * kUntimedSteps + ceil_div(options.batch * options.sequence_len, 256);
  return {.longest_sample = longest,
          .step_tokens = longest,
          .generators = 1,
          .demand = {.texts = options.batch},
          .use = Needs::Use::Benchmark};
}

void time_generation(Session& session, const BenchOptions& options, Profiler& profiler, BenchResult& result) {
  Generator generator(session.trainer());
  const GenerationSizes& sizes = generator.sizes();
  if (sizes.texts < options.batch || sizes.pages < options.batch * ceil_div(sizes.longest, op::kPageTokens))
    refuse("{} texts of {} tokens do not fit at once; lower --batch or --seq", options.batch, sizes.longest);
  RandomSamples prompts(std::vector(options.batch, options.sequence_len), session.plan().spec.decoder.vocabulary);
  for (const Sample& prompt : prompts.all())
    generator.add({.prompt = {prompt.input_ids.begin(), prompt.input_ids.end()}, .max_new_tokens = sizes.longest});

  const Stopwatch reading;
  for (std::set<Generator::Id> begun; std::ssize(begun) < options.batch;) {
    for (const Generator::Token& token : generator.step()) begun.insert(token.text);
  }
  result.prompt_tokens_per_second = static_cast<double>(options.batch * options.sequence_len) / reading.seconds();
  for (int64_t step = 0; step < kUntimedSteps; ++step) generator.step();

  const Stopwatch writing;
  int64_t tokens = 0;
  for (int64_t step = 0; step < options.generate; ++step) {
    profiler.reset();
    for (const Generator::Token& token : generator.step()) {
      if (!std::isfinite(token.log_prob)) fail("the logits are not finite");
      ++tokens;
    }
  }
  result.tokens_per_second = static_cast<double>(tokens) / writing.seconds();
}

}  // namespace burnish
