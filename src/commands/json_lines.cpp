#include <cmath>

#include "burnish/commands.h"
#include "io/json.h"

namespace burnish {
namespace {

double rounded(double value, int decimals) {
  const double scale = std::pow(10, decimals);
  return std::round(value * scale) / scale;
}

}  // namespace

std::string to_json(const Evaluation& evaluation) {
  Json json = Json::Object{{"loss", evaluation.loss}, {"tokens", evaluation.tokens}};
  for (const auto& [name, value] : evaluation.metrics) json.set(name, value);
  return json.dump();
}

std::string to_json(const PlanResult& result) {
  Json::Object parts;
  for (const PlanResult::Part& part : result.parts) parts.emplace_back(part.name, part.bytes);
  return Json(Json::Object{{"device", result.device},
                           {"trainable_parameters", result.trainable_parameters},
                           {"parts", std::move(parts)},
                           {"peak_bytes", result.peak_bytes},
                           {"limit_bytes", result.limit_bytes},
                           {"fits", result.fits},
                           {"pass_tokens", result.pass_tokens},
                           {"recomputation", result.recomputation},
                           {"host_bytes", result.host_bytes},
                           {"devices", result.devices},
                           {"zero_stage", result.zero_stage},
                           {"sent_bytes", result.sent_bytes}})
      .dump();
}

std::string to_json(const BenchResult& result) {
  if (result.sampling_seconds > 0) {
    Json json = Json::Object{{"peer", "burnish"},
                             {"shape", result.shape},
                             {"nf4", result.nf4},
                             {"step_seconds", rounded(result.sampling_seconds + result.update_seconds, 3)},
                             {"sampling_seconds", rounded(result.sampling_seconds, 3)},
                             {"update_seconds", rounded(result.update_seconds, 3)},
                             {"tokens_per_second", std::llround(result.tokens_per_second)},
                             {"peak_gib", rounded(static_cast<double>(result.peak_bytes) * 0x1p-30, 2)}};
    for (const auto& [name, value] : result.metrics) {
      if (name.starts_with("sampling/")) json.set(name, value);
    }
    json.set("device", result.device);
    return json.dump();
  }
  if (result.prompt_tokens_per_second > 0) {
    return Json(Json::Object{{"peer", "burnish"},
                             {"shape", result.shape},
                             {"nf4", result.nf4},
                             {"tokens_per_second", rounded(result.tokens_per_second, 1)},
                             {"bound_tokens_per_second", rounded(result.bound_tokens_per_second, 1)},
                             {"prompt_tokens_per_second", std::llround(result.prompt_tokens_per_second)},
                             {"peak_gib", rounded(static_cast<double>(result.peak_bytes) * 0x1p-30, 2)},
                             {"device", result.device}})
        .dump();
  }
  Json json = Json::Object{{"peer", "burnish"},
                           {"shape", result.shape},
                           {"nf4", result.nf4},
                           {"fp8", result.fp8},
                           {"products", result.products},
                           {"checkpointing", result.checkpointing},
                           {"tokens_per_second", std::llround(result.tokens_per_second)},
                           {"peak_gib", rounded(static_cast<double>(result.peak_bytes) * 0x1p-30, 2)},
                           {"first_step_seconds", rounded(result.first_step_seconds, 1)},
                           {"loss", rounded(result.loss, 3)},
                           {"device", result.device}};
  if (result.samples_per_second > 0) json.set("samples_per_second", rounded(result.samples_per_second, 2));
  return json.dump();
}

}  // namespace burnish
