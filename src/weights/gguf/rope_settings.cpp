#include "weights/gguf/rope_settings.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "core/error.h"

namespace burnish::gguf {
namespace {

/// llama.cpp divides each pair's plain frequency by its entry in this tensor.
void add_factors(std::string name, const std::vector<float>& frequencies, double theta, File& file) {
  std::vector<float> factors(frequencies.size());
  for (size_t i = 0; i < factors.size(); ++i) {
    constexpr double kStill = 1e30;
    const double plain = std::pow(theta, -static_cast<double>(i) / factors.size());
    factors[i] = static_cast<float>(frequencies[i] > 0 ? plain / frequencies[i] : kStill);
  }
  const auto write_values = [factors](OutputFile& output, Type /*f32*/) {
    output.write({reinterpret_cast<const char*>(factors.data()), factors.size() * sizeof(float)});
  };
  file.add({.name = std::move(name), .type = Type::F32, .shape = {std::ssize(factors)}, .write_values = write_values});
}

/// Returns what llama.cpp multiplies the cosines and sines by of its own accord.
double describe_yarn(const Architecture& architecture, const RopeOrigin& yarn, const Notify& notify, File& file) {
  if (yarn.beta_fast != 32) architecture.reject("`beta_fast` is not 32, as llama.cpp takes it to be");
  if (yarn.beta_slow != 1) architecture.reject("`beta_slow` is not 1, as llama.cpp takes it to be");
  if (!yarn.truncate)
    notify("llama.cpp rounds the ends of YaRN's ramp, which this model does not, so its logits differ a little");
  file.set_text(architecture.key("rope.scaling.type"), "yarn");
  file.set_number(architecture.key("rope.scaling.factor"), yarn.factor);
  file.set_count(architecture.key("rope.scaling.original_context_length"), std::llround(yarn.original_length));
  return yarn.factor <= 1 ? 1 : 1 + 0.1 * std::log(yarn.factor);
}

void describe_longrope(const Architecture& architecture, const RopeSpec& rope, const Notify& notify, File& file) {
  if (!architecture.long_rope && !architecture.rope_factors)
    architecture.reject(
        fmt::format("`rope_type` is longrope, which llama.cpp or Ollama lacks for {}", architecture.name));
  add_factors("rope_factors_short.weight", rope.inverse_frequencies, rope.origin.theta, file);
  add_factors("rope_factors_long.weight", rope.long_frequencies, rope.origin.theta, file);
  file.set_count(architecture.key("rope.scaling.original_context_length"), rope.longest_short);
  notify(
      fmt::format("llama.cpp takes LongRoPE's long factors whenever its context is above {0} tokens; for shorter "
                  "texts, give it --ctx-size {0}",
                  rope.longest_short));
}

/// Pair i takes position i mod 3. One beyond its section would take a fourth position, which is always 0.
void describe_sections(const Architecture& architecture, int32_t pairs, File& file) {
  const std::vector<int32_t> sections = {(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0};
  file.set_list(architecture.key("rope.dimension_sections"), sections);
  file.set_flag(architecture.key("rope.mrope_interleaved"), true);
}

void describe_sliding_rope(const Architecture& architecture, const DecoderSpec& decoder, File& file) {
  const auto layers = decoder.all<AttentionSpec>();
  const auto own = std::ranges::find_if(layers, [](const AttentionSpec& one) { return one.slides() && one.rope > 0; });
  if (own == layers.end() || architecture.window_period == 0) return;
  const RopeOrigin& origin = decoder.ropes[own->get().rope].origin;
  if (origin.kind != RopeKind::Plain)
    architecture.reject("`rope_type` is not default for sliding layers, but llama.cpp scales no RoPE of theirs");
  file.set_number(architecture.key("rope.freq_base_swa"), origin.theta);
}

}  // namespace

void describe_rope(const Architecture& architecture, const DecoderSpec& decoder, const Notify& notify, File& file) {
  const RopeSpec& rope = decoder.ropes.at(0);
  const RopeOrigin& origin = rope.origin;
  file.set_number(architecture.key("rope.freq_base"), origin.theta);
  file.set_count(architecture.key("rope.dimension_count"), 2 * std::ssize(rope.inverse_frequencies));
  describe_sliding_rope(architecture, decoder, file);
  if (architecture.rope_sections)
    describe_sections(architecture, narrow<int32_t>(rope.inverse_frequencies.size()), file);
  if (architecture.lists_layers) return add_factors("rope_freqs.weight", rope.inverse_frequencies, origin.theta, file);

  double implied_scale = architecture.rope_scale_in_gains;
  if (origin.kind == RopeKind::Plain) return;
  if (origin.kind == RopeKind::LongRope) {
    describe_longrope(architecture, rope, notify, file);
  } else if (origin.kind == RopeKind::Linear) {
    file.set_text(architecture.key("rope.scaling.type"), "linear");
    file.set_number(architecture.key("rope.scaling.factor"), origin.factor);
  } else if (architecture.rope_factors) {
    add_factors("rope_freqs.weight", rope.inverse_frequencies, origin.theta, file);
  } else if (origin.kind == RopeKind::Yarn) {
    implied_scale *= describe_yarn(architecture, origin, notify, file);
  } else {
    architecture.reject(fmt::format("`rope_type` is {}, which llama.cpp lacks for {}",
                                    origin.kind == RopeKind::Llama3 ? "llama3" : "proportional", architecture.name));
  }
  if (const float rest = rope.scale / static_cast<float>(implied_scale); rest != 1)
    file.set_number(architecture.key("rope.scaling.attn_factor"), rest);
}

}  // namespace burnish::gguf
