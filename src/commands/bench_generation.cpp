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

/// The least that a step must read. Of experts it counts only as many as one token uses, and it leaves out adapters and
/// recurrent states.
double least_step_bytes(Session& session, int64_t texts, int64_t length) {
  const ModelSpec& model = session.plan().spec;
  const Decoder& decoder = session.trainer().decoder();
  double bytes = static_cast<double>(decoder.head().matrix().weight.bytes());
  for (const Parameter& parameter : decoder.parameters().all()) {
    if (parameter.site.layer == kNoLayer || parameter.gradient) continue;
    double share = is_byte(model.products) && parameter.value.dtype == DType::BF16 ? 0.5 : 1;
    if (parameter.site.is_of_experts()) {
      const ExpertsSpec& experts = model.decoder.all<ExpertsSpec>().front();
      share = static_cast<double>(experts.chosen) / static_cast<double>(experts.count);
    }
    bytes += share * static_cast<double>(parameter.value.bytes());
  }
  for (const AttentionSpec& attention : model.decoder.all<AttentionSpec>()) {
    const int64_t seen = std::min(attention.window, length);
    bytes += static_cast<double>(texts * seen * 2 * attention.key_width() * size_of(model.dtype));
  }
  return bytes;
}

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

double time_generation(Session& session, const BenchOptions& options, Profiler& profiler, BenchResult& result) {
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

  const int64_t mean_length = generator.computed_tokens() / options.batch + options.generate / 2;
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
  return least_step_bytes(session, options.batch, mean_length) / static_cast<double>(options.batch);
}

}  // namespace burnish
