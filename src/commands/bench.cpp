#include <algorithm>
#include <cmath>

#include "burnish/commands.h"
#include "check/random_samples.h"
#include "commands/bench_generation.h"
#include "commands/bench_grpo.h"
#include "core/error.h"
#include "core/random.h"
#include "data/row_encoder.h"
#include "io/notices.h"
#include "ops/ceilings.h"
#include "ops/profiler.h"
#include "platform/system.h"
#include "run/stopwatch.h"
#include "session/session.h"
#include "weights/quantizer.h"
#include "weights/trained_model.h"

namespace burnish {
namespace {

constexpr std::string_view kShapes =
#include "bench_shapes.inc"
    ;

constexpr uint64_t kSeed = 42;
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

ModelConfig model_of_shape(const std::string& name) {
  const Json shapes = parse_json(kShapes, "shapes.json");
  if (const Json* shape = shapes.find(name)) return parse_model_config(JsonField(*shape, "the shape " + name));
  if (name.ends_with(".json")) {
    const Json config = read_json(name);
    return parse_model_config(JsonField(config, name));
  }
  std::string names;
  for (const auto& [known, shape] : *shapes.get_if<Json::Object>()) names += (names.empty() ? "" : ", ") + known;
  refuse("there is no shape `{}`; give the path of a config.json, or one of {}", name, names);
}

ModelSpec spec_of(const BenchOptions& options, const ModelConfig& model, DType dtype) {
  if (options.targets == "full")
    return {.decoder = model.decoder, .dtype = dtype, .trained = choose_trained(model, {}, {})};
  LoraSettings lora{.rank = options.rank,
                    .alpha = 2.0 * static_cast<double>(options.rank),
                    .target_linear = options.targets == "all",
                    .target_modules = R"(.*\.(self_attn|linear_attn|conv)\..*)"};
  if (options.targets == "experts") lora.target_parameters = {"experts.gate_up_proj", "experts.down_proj"};
  ModelSpec spec{model.decoder, {}, static_cast<float>(options.dropout), dtype};
  if (options.rank > 0) spec.adapters = choose_lora(model, lora).specs();
  if (options.nf4) spec.quantized = all_projections_in(quantization_in(4), model.decoder, !options.mxfp4);
  spec.mxfp4 = options.mxfp4;
  return spec;
}

class RandomWeights final : public WeightSource {
 public:
  RandomWeights(const BenchOptions& options, DType dtype) {
    const ModelConfig model = model_of_shape(options.shape);
    if (options.mxfp4 && (options.targets == "full" || !Mxfp4Experts::can_hold(model.decoder)))
      refuse("--mxfp4 is for the frozen experts of gpt-oss; remove it");
    spec_ = spec_of(options, model, dtype);
  }

  ModelSpec spec(DType /*dtype*/) const override { return spec_; }
  void load_into(Trainer& trainer, int /*threads*/) override {
    fill_with_random_weights(trainer.device(), spec_, trainer.decoder().parameters(), kSeed);
  }

 private:
  ModelSpec spec_;
};

Needs needs_of(const BenchOptions& options, const RunConfig& config) {
  if (only_generates(options)) return needs_of_generation(options);
  const Needs needs{
      .longest_sample = options.sequence_len,
      .step_tokens = options.sequence_len * options.batch * options.accumulate * (options.rl.empty() ? 1 : 2),
      .preference = preference_of(options),
      .trainer = {.optimizer = config.optimizer, .seed = kSeed},
      .master_weights = config.master_weights,
      .use = Needs::Use::Benchmark,
      .recomputes_all = options.checkpointing};
  return options.rl == "grpo" ? needs_of_grpo(options, needs) : needs;
}

/// Full-length samples of random tokens, every one a target unless it is in the prompt of a pair.
class RandomSteps {
 public:
  RandomSteps(const BenchOptions& options, int64_t vocabulary)
      : objective_(make_objective(preference_of(options))),
        rejected_length_(preference_of(options).has_pairs() ? options.sequence_len : 0),
        prompt_(options.prompt),
        samples_(std::vector(options.batch * options.accumulate, options.sequence_len + rejected_length_), vocabulary) {
  }

  struct Timing {
    double seconds;
    double loss;
  };

  /// The time includes the update: the step returns before the device has done that.
  Timing take(Trainer& trainer) {
    samples_.draw(random_bits(random_key(kSeed, RandomUse::BenchTokens), ++number_));
    std::vector<SampleTokens> tokens;
    for (const Sample& random : samples_.all()) tokens.push_back(with_prompt(random.input_ids));
    std::vector<Sample> samples;
    samples.reserve(tokens.size());
    for (const auto& [ids, labels] : tokens) samples.push_back({ids, labels, rejected_length_});
    Backend& backend = trainer.device().backend();
    const Stopwatch stopwatch;
    const int64_t start = backend.mark_time();
    const StepResult result = trainer.step(samples, number_, kLearningRate, *objective_);
    backend.seconds_between(start, backend.mark_time());
    if (!result.fault.empty()) fail("in step {}, {} is not finite", number_, result.fault);
    return {stopwatch.seconds(), result.loss.mean};
  }

 private:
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
  int64_t number_ = 0;
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

void time_steps(Session& session, const BenchOptions& options, Profiler& profiler, const Stopwatch& since_start,
                BenchResult& result) {
  const SessionPlan& plan = session.plan();
  RandomSteps steps(options, plan.spec.decoder.vocabulary);
  std::vector<double> seconds;
  for (int64_t step = 0; step < options.warm_up + options.steps; ++step) {
    profiler.reset();
    const RandomSteps::Timing timing = steps.take(session.trainer());
    if (step == 0) result.first_step_seconds = since_start.seconds();
    if (step >= options.warm_up) seconds.push_back(timing.seconds);
    result.loss = timing.loss;
  }
  result.tokens_per_second = static_cast<double>(plan.workload.step_tokens) / median(seconds);
}

}  // namespace

BenchResult bench(const BenchOptions& options, Observer& observer) {
  const Stopwatch since_start;
  const Notify notify = notices_to(observer);
  check_options(options);
  const RunConfig config = read_overrides(options.settings);
  const Compute compute = open_compute(config.device, notify);
  RandomWeights weights(options, compute.dtype);
  const SessionPlan plan = plan_session(compute, weights, needs_of(options, config), notify);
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
    time_steps(session, options, profiler, since_start, result);
  }
  result.peak_bytes = compute.is_host() ? peak_resident_bytes() : plan.memory.arena_bytes();
  if (token_bytes > 0)  // Measuring the bandwidth takes memory, so it comes after the peak.
    result.bound_tokens_per_second = measure_ceilings(*compute.backend, compute.dtype).bytes_per_second / token_bytes;
  if (options.profile) result.profile = profiler.table();
  return result;
}

}  // namespace burnish
