#include "check/trial.h"

#include <algorithm>
#include <cmath>

#include "check/random_samples.h"
#include "core/error.h"
#include "train/planner.h"
#include "train/trainer.h"
#include "weights/lora.h"
#include "weights/quantizer.h"

namespace burnish {
namespace {

constexpr int64_t kTrialLengths[] = {37, 11};
constexpr double kTrialRate = 3e-3;

constexpr std::string_view kLlama = R"("model_type": "llama", "rope_theta": 500000)";
constexpr std::string_view kGemma3 =
    R"("model_type": "gemma3_text", "sliding_window": 16, "sliding_window_pattern": 2)";
constexpr std::string_view kGptOss =
    R"("model_type": "gpt_oss", "sliding_window": 16, "num_local_experts": 8, "num_experts_per_tok": 2)";
constexpr std::string_view kQwen35 =
    R"("model_type": "qwen3_5_moe_text", "full_attention_interval": 2, "linear_num_key_heads": 2,
       "linear_num_value_heads": 4, "linear_key_head_dim": 64, "linear_value_head_dim": 64, "num_experts": 8,
       "num_experts_per_tok": 2, "moe_intermediate_size": 64, "shared_expert_intermediate_size": 64)";
constexpr std::string_view kGemma4 =
    R"("model_type": "gemma4_text", "sliding_window": 16, "global_head_dim": 512, "attention_k_eq_v": true,
       "vocab_size_per_layer_input": 128, "hidden_size_per_layer_input": 64, "final_logit_softcapping": 4)";
constexpr std::string_view kFamilies[] = {kLlama, kGemma3, kGptOss, kQwen35, kGemma4};

}  // namespace

ModelSpec tiny_model(TinyFamily family, DType dtype, bool nf4, int64_t head_size) {
  const std::string text = fmt::format(
      R"({{{}, "vocab_size": 128, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2,
           "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": {}}})",
      kFamilies[static_cast<size_t>(family)], head_size);
  const std::string place = "the built-in model";
  const Json json = parse_json(text, place);
  const ModelConfig config = parse_model_config(JsonField(json, place));
  LoraSettings lora{.rank = 16, .alpha = 32, .dropout = family == TinyFamily::GptOss ? 0 : 0.05, .target_linear = true};
  if (family == TinyFamily::GptOss) lora.target_parameters = {"gate_up_proj", "down_proj"};
  ModelSpec model = choose_lora(config, lora).applied_to(config.decoder);
  model.dtype = dtype;
  model.mxfp4 = nf4 && family == TinyFamily::GptOss;
  if (nf4) model.quantized = all_projections_in(quantization_in(4), model.decoder);
  return model;
}

Trial run_trial(Backend& backend, const ModelSpec& model, int64_t steps) {
  const int64_t tokens = kTrialLengths[0] + kTrialLengths[1];
  Plan sizes{.longest_sample = kTrialLengths[0], .pass_tokens = tokens, .head_rows = tokens};
  if (!model.quantized.empty()) sizes.recomputed = sizes.offloaded = 2;  // As a run that is short of memory would.
  Trainer trainer(backend, model, measure_plan(backend, model, {}, sizes), {});
  const Parameters& parameters = trainer.decoder().parameters();
  fill_with_random_weights(trainer.device(), model, parameters, 0, 0.1F);
  const std::vector<float> before = trainer.device().read(parameters.values());
  const RandomSamples samples(kTrialLengths, model.decoder.vocabulary);

  Trial trial;
  for (int64_t step = 1; step <= steps; ++step) {
    const StepResult result = trainer.step(samples.all(), step, kTrialRate);
    if (!result.fault.empty()) return {trial.losses, fmt::format("in step {}, {} is not finite", step, result.fault)};
    trial.losses.push_back(result.loss.mean);
  }
  auto start = before.begin();
  for (const Parameter& parameter : parameters.all()) {
    if (!parameter.gradient) continue;
    const std::vector<float> after = trainer.device().read(parameter.value);
    if (std::equal(after.begin(), after.end(), std::exchange(start, start + std::ssize(after))))
      trial.problem = fmt::format("an adapter tensor of layer {} did not change", parameter.site.layer);
  }
  if (trial.losses.back() >= trial.losses.front())
    trial.problem = fmt::format("the loss went from {:.4f} to {:.4f}", trial.losses.front(), trial.losses.back());
  return trial;
}

double loss_distance(const Trial& actual, const Trial& expected) {
  double largest = 0;
  for (size_t i = 0; i < expected.losses.size(); ++i)
    largest = std::max(largest, std::abs(actual.losses.at(i) / expected.losses[i] - 1));
  return largest;
}

}  // namespace burnish
