#include <algorithm>
#include <cmath>

#include "burnish/commands.h"
#include "check/random_images.h"
#include "check/random_samples.h"
#include "commands/bench_generation.h"
#include "commands/bench_grpo.h"
#include "commands/bench_model.h"
#include "core/error.h"
#include "core/random.h"
#include "data/row_encoder.h"
#include "io/notices.h"
#include "ops/ceilings.h"
#include "ops/profiler.h"
#include "platform/system.h"
#include "run/stopwatch.h"
#include "session/session.h"

namespace burnish {
namespace {

constexpr double kLearningRate = 1e-4;

bool only_generates(const BenchOptions& options) { return options.generate > 0 && options.rl != "grpo"; }

void check_options(const BenchOptions& options) {
  const auto check = [](std::string_view name, int64_t value, int64_t least, int64_t most) {
    if (value < least || value > most) refuse("--{} must be from {} to {}, but is {}", name, least, most, value);
  };
  check("generate", options.generate, options.rl == "grpo" ? 1 : 0, 1 << 20);
  if (only_generates(options) && (options.targets == "full" || !options.rl.empty() || options.checkpointing))
    refuse("--generate trains nothing; remove --rl, --checkpointing and --targets full");
  check("rank", options.rank, only_generates(options) ? 0 : 1, kMaxLoraRank);
  check("seq", options.sequence_len, 2, 1 << 20);
  check("batch", options.batch, 1, 1 << 10);
  check("group", options.group, 2, 1 << 6);
  check("prompt", options.prompt, 0, options.rl == "dpo" ? options.sequence_len - 1 : 0);
  check("accumulate", options.accumulate, 1, 1 << 10);
  check("steps", options.steps, 1, 1 << 20);
  check("images", options.images, options.adapts_tower ? 1 : 0, 64);
  if (options.images > 0 && (options.generate > 0 || !options.rl.empty()))
    refuse("--images times supervised training; remove --generate and --rl");
  check("warm-up", options.warm_up, 0, 1 << 20);
  if (options.dropout < 0 || static_cast<float>(options.dropout) >= 1 || std::isnan(options.dropout)) {
    refuse("--dropout must be at least 0 and below 1");
  }
  if (options.targets != "all" && options.targets != "attention" && options.targets != "experts" &&
      options.targets != "full")
    refuse("--targets must be `all`, `attention`, `experts` or `full`");
  if (!options.rl.empty() && options.rl != "dpo" && options.rl != "grpo") refuse("--rl must be `dpo` or `grpo`");
  if (!options.rl.empty() && (options.targets == "full" || options.dropout > 0))
    refuse("--rl times an adapter without dropout; remove --dropout and --targets full");
  if (options.targets == "full" && (options.nf4 || options.dropout > 0))
    refuse("--targets full has no frozen base and no adapter; remove --nf4 and --dropout");
}

PreferenceOptions preference_of(const BenchOptions& options) {
  if (options.rl.empty()) return {};
  return {.method = Method::Dpo, .terms = {DpoTerm{}}};
}

/// Of a sample, or one side of a pair.
int64_t length_of(const BenchOptions& options, ImageGrid grid) {
  return options.images * grid.tokens() + options.sequence_len;
}

Needs needs_of(const BenchOptions& options, const RunConfig& config, ImageGrid grid) {
  if (only_generates(options)) return needs_of_generation(options);
  const Needs needs{
      .longest_sample = length_of(options, grid),
      .step_tokens = length_of(options, grid) * options.batch * options.accumulate * (options.rl.empty() ? 1 : 2),
      .preference = preference_of(options),
      .largest_image = grid.tokens(),
      .trainer = {.optimizer = config.optimizer, .seed = kBenchSeed},
      .master_weights = config.master_weights,
      .use = Needs::Use::Benchmark,
      .recomputes_all = options.checkpointing};
  return options.rl == "grpo" ? needs_of_grpo(options, needs) : needs;
}

/// Full-length samples of random tokens, every one a target unless it is in the prompt of a pair. Any images are noise,
/// and none comes twice.
class RandomSteps {
 public:
  RandomSteps(const BenchOptions& options, const DecoderSpec& decoder, ImageGrid grid)
      : objective_(make_objective(preference_of(options))),
        rejected_length_(preference_of(options).has_pairs() ? options.sequence_len : 0),
        prompt_(options.prompt + options.images * grid.tokens()),
        samples_(std::vector(options.batch * options.accumulate, length_of(options, grid) + rejected_length_),
                 decoder.vocabulary),
        images_each_(options.images),
        grid_(grid),
        noise_(decoder.tower ? std::make_shared<RandomImages>(decoder.tower->patches.token_side()) : nullptr) {}

  struct Timing {
    double seconds;
    double loss;
  };

  /// The time includes the update: the step returns before the device has done that.
  Timing take(Trainer& trainer) {
    samples_.draw(random_bits(random_key(kBenchSeed, RandomUse::BenchTokens), ++number_));
    std::vector<SampleTokens> tokens;
    for (const Sample& random : samples_.all()) tokens.push_back(with_prompt(random.input_ids));
    const auto samples_with = [&](std::span<const PlacedImage> images) {
      std::vector<Sample> samples;
      samples.reserve(tokens.size());
      for (const SampleTokens& own : tokens) {
        const Images own_images{images.subspan(samples.size() * images_each_, images_each_), noise_.get()};
        samples.push_back({own.input_ids, own.labels, rejected_length_, own_images});
      }
      return samples;
    };
    const std::vector<PlacedImage> images = images_of(number_);
    const std::vector<Sample> samples = samples_with(images);
    Backend& backend = trainer.device().backend();
    const Stopwatch stopwatch;
    trainer.read_ahead(samples_with(images_of(number_ + 1)));
    const int64_t start = backend.mark_time();
    const StepResult result = trainer.step(samples, number_, kLearningRate, *objective_);
    backend.seconds_between(start, backend.mark_time());
    if (!result.fault.empty()) fail("in step {}, {} is not finite", number_, result.fault);
    return {stopwatch.seconds(), result.loss.mean};
  }

 private:
  /// Sample by sample.
  std::vector<PlacedImage> images_of(int64_t step) const {
    std::vector<PlacedImage> images(samples_.all().size() * images_each_);
    for (int64_t i = 0; i < std::ssize(images); ++i)
      images[i] = {.key = {random_bits(step, i)}, .first = i % images_each_ * grid_.tokens(), .grid = grid_};
    return images;
  }

  SampleTokens with_prompt(std::span<const int32_t> random) const {
    SampleTokens tokens{{random.begin(), random.end()}, {random.begin(), random.end()}};
    for (int64_t i = 0; i < prompt_; ++i) {
      tokens.input_ids[rejected_length_ + i] = random[i];
      tokens.labels[i] = tokens.labels[rejected_length_ + i] = kMaskedLabel;
    }
    return tokens;
  }

  std::unique_ptr<Objective> objective_;
  int64_t rejected_length_;
  int64_t prompt_;
  RandomSamples samples_;
  int64_t images_each_;
  ImageGrid grid_;
  std::shared_ptr<const ImageSource> noise_;
  int64_t number_ = 0;
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

void time_steps(Session& session, const BenchOptions& options, ImageGrid grid, Profiler& profiler,
                const Stopwatch& since_start, BenchResult& result) {
  const SessionPlan& plan = session.plan();
  RandomSteps steps(options, plan.spec.decoder, grid);
  std::vector<double> seconds;
  for (int64_t step = 0; step < options.warm_up + options.steps; ++step) {
    profiler.reset();
    const RandomSteps::Timing timing = steps.take(session.trainer());
    if (step == 0) result.first_step_seconds = since_start.seconds();
    if (step >= options.warm_up) seconds.push_back(timing.seconds);
    result.loss = timing.loss;
  }
  result.tokens_per_second = static_cast<double>(plan.workload.step_tokens) / median(seconds);
  if (options.images > 0)
    result.samples_per_second = static_cast<double>(options.batch * options.accumulate) / median(seconds);
}

}  // namespace

BenchResult bench(const BenchOptions& options, Observer& observer) {
  const Stopwatch since_start;
  const Notify notify = notices_to(observer);
  check_options(options);
  const RunConfig config = read_overrides(options.settings);
  const Compute compute = open_compute(config.device, notify);
  RandomWeights weights(options, compute.dtype);
  const SessionPlan plan = plan_session(compute, weights, needs_of(options, config, weights.image_grid()), notify);
  observer.on_status(plan.description());

  Profiler profiler(*compute.backend);
  Session session(plan, weights, options.profile ? &profiler : nullptr);
  BenchResult result{.shape = options.shape,
                     .nf4 = options.nf4,
                     .fp8 = plan.spec.products == ProductFormat::Fp8,
                     .products = std::string(plan.spec.dtype == DType::BF16 ? name_of(plan.spec.products) : "fp32"),
                     .checkpointing = plan.memory.recomputed > 0,
                     .device = compute.info.name};
  double token_bytes = 0;
  if (options.rl == "grpo") {
    time_grpo(session, options, profiler, result);
  } else if (options.generate > 0) {
    token_bytes = time_generation(session, options, profiler, result);
  } else {
    time_steps(session, options, weights.image_grid(), profiler, since_start, result);
  }
  result.peak_bytes = compute.is_host() ? peak_resident_bytes() : plan.memory.arena_bytes();
  if (token_bytes > 0)  // Measuring the bandwidth takes memory, so it comes after the peak.
    result.bound_tokens_per_second = measure_ceilings(*compute.backend, compute.dtype).bytes_per_second / token_bytes;
  if (options.profile) result.profile = profiler.table();
  return result;
}

}  // namespace burnish
