#include "weights/gguf/rope_settings.h"

#include <cmath>
#include <utility>
#include <vector>

#include "core/error.h"
#include "families/fields.h"

namespace burnish::gguf {
namespace {

/// The object that describes the RoPE of layers with full attention, in either spelling. It may be missing.
JsonField settings_of(const Architecture& architecture, const JsonField& config) {
  if (is_on(config["rope_scaling"])) return config["rope_scaling"];
  const JsonField parameters = config["rope_parameters"];
  if (!parameters && !config["rope_scaling"] && architecture.name == "gpt-oss")
    parameters.reject("is missing, and so is `rope_scaling`; write the model's YaRN settings there");
  return parameters["full_attention"] ? parameters["full_attention"] : parameters;
}

JsonField kind_of(const JsonField& settings) {
  return settings["rope_type"] ? settings["rope_type"] : settings["type"];
}

/// llama.cpp divides each pair's plain frequency by its entry in this tensor.
void add_factors(std::string name, const std::vector<float>& frequencies, double theta, File& file) {
  std::vector<float> factors(frequencies.size());
  for (size_t i = 0; i < factors.size(); ++i)
    factors[i] = static_cast<float>(std::pow(theta, -static_cast<double>(i) / factors.size()) / frequencies[i]);
  const auto write_values = [factors](OutputFile& output) {
    output.write({reinterpret_cast<const char*>(factors.data()), factors.size() * sizeof(float)});
  };
  file.add({.name = std::move(name), .shape = {std::ssize(factors)}, .write_values = write_values});
}

/// Returns what llama.cpp multiplies the cosines and sines by of its own accord.
double describe_yarn(const Architecture& architecture, const ModelConfig& model, const JsonField& config,
                     const Notify& notify, File& file) {
  const JsonField settings = settings_of(architecture, config);
  for (const auto& [key, usual] : {std::pair{"beta_fast", 32}, {"beta_slow", 1}}) {
    if (settings[key].number_or(usual) != usual)
      settings[key].reject(fmt::format("is not {}, as llama.cpp takes it to be; use another runtime", usual));
  }
  if (!settings["truncate"].boolean_or(true))
    notify("llama.cpp rounds the ends of YaRN's ramp, which this model does not, so its logits differ a little");
  constexpr std::string_view kLength = "original_max_position_embeddings";
  const double length = positive_or(config[kLength], positive_or(settings[kLength], model.max_positions));
  const double factor = positive_or(settings["factor"], model.max_positions / length);
  file.set_text(architecture.key("rope.scaling.type"), "yarn");
  file.set_number(architecture.key("rope.scaling.factor"), factor);
  file.set_count(architecture.key("rope.scaling.original_context_length"), std::llround(length));
  return factor <= 1 ? 1 : 1 + 0.1 * std::log(factor);
}

void describe_longrope(const Architecture& architecture, const RopeSpec& rope, double theta, const Notify& notify,
                       File& file) {
  add_factors("rope_factors_short.weight", rope.inverse_frequencies, theta, file);
  add_factors("rope_factors_long.weight", rope.long_frequencies, theta, file);
  file.set_count(architecture.key("rope.scaling.original_context_length"), rope.longest_short);
  notify(
      fmt::format("llama.cpp takes LongRoPE's long factors whenever its context is above {0} tokens; for shorter "
                  "texts, give it --ctx-size {0}",
                  rope.longest_short));
}

/// Gemma's sliding layers have a RoPE of their own.
void describe_sliding_rope(const Architecture& architecture, const JsonField& config, File& file) {
  const JsonField settings = config["rope_parameters"]["sliding_attention"];
  if (kind_of(settings).string_or("default") != "default")
    kind_of(settings).reject("is not default, but llama.cpp scales no RoPE of sliding layers; use another runtime");
  file.set_number(architecture.key("rope.freq_base_swa"),
                  positive_or(settings["rope_theta"], positive_or(config["rope_local_base_freq"], 1e4)));
}

}  // namespace

void describe_rope(const Architecture& architecture, const ModelConfig& model, const JsonField& config,
                   const Notify& notify, File& file) {
  const RopeSpec& rope = model.decoder.ropes.front();
  const bool has_two = model.decoder.ropes.size() > 1;
  const JsonField settings = settings_of(architecture, config);
  const double theta =
      positive_or(settings["rope_theta"], positive_or(config["rope_theta"], architecture.default_theta));
  file.set_number(architecture.key("rope.freq_base"), theta);
  file.set_count(architecture.key("rope.dimension_count"), 2 * std::ssize(rope.inverse_frequencies));
  if (has_two) describe_sliding_rope(architecture, config, file);

  const std::string kind = kind_of(settings).string_or("default");
  double implied_scale = 1;
  if (kind == "default") return;
  if (!rope.long_frequencies.empty()) {
    describe_longrope(architecture, rope, theta, notify, file);
  } else if (kind == "linear") {
    file.set_text(architecture.key("rope.scaling.type"), kind);
    file.set_number(architecture.key("rope.scaling.factor"), positive(settings["factor"]));
  } else if ((kind == "llama3" || kind == "yarn") && architecture.rope_factors) {
    add_factors("rope_freqs.weight", rope.inverse_frequencies, theta, file);
  } else if (kind == "yarn" && !has_two) {
    implied_scale = describe_yarn(architecture, model, config, notify, file);
  } else {
    kind_of(settings).reject(
        fmt::format("is {}, which llama.cpp lacks for {}; use another runtime", kind, architecture.name));
  }
  if (const float rest = rope.scale / static_cast<float>(implied_scale); rest != 1)
    file.set_number(architecture.key("rope.scaling.attn_factor"), rest);
}

}  // namespace burnish::gguf
