#include "families/rope.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "core/error.h"
#include "families/fields.h"

namespace burnish {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

constexpr auto kKnownKeys = std::to_array<std::string_view>(
    {"rope_type", "type", "rope_theta", "factor", "original_max_position_embeddings", "partial_rotary_factor",
     "low_freq_factor", "high_freq_factor", "attention_factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim",
     "truncate", "short_factor", "long_factor"});

/// theta^(-2 i / head size), in fp32 as transformers computes it: far positions magnify the last bit.
std::vector<float> plain_frequencies(double theta, int64_t head_size) {
  std::vector<float> frequencies(head_size / 2);
  for (size_t i = 0; i < frequencies.size(); ++i) {
    frequencies[i] = 1 / std::pow(static_cast<float>(theta), static_cast<float>(2 * i) / static_cast<float>(head_size));
  }
  return frequencies;
}

/// From the frequency itself at `share` 0 or less, to frequency / factor at 1 or more.
void slow_down(float& frequency, double factor, double share) {
  share = std::clamp(share, 0.0, 1.0);
  frequency = static_cast<float>(frequency * (1 - share) + frequency / factor * share);
}

/// Slows the pairs that turned few times over the original context, and keeps those that turned many times.
void scale_as_llama3(const JsonField& settings, double original_length, RopeSpec& rope) {
  rope.origin.kind = RopeKind::Llama3;
  const double factor = positive(settings["factor"]);
  const double few = positive(settings["low_freq_factor"]);
  const double many = positive(settings["high_freq_factor"]);
  if (many < few) settings["high_freq_factor"].reject("is below low_freq_factor; correct it");
  for (float& frequency : rope.inverse_frequencies) {
    const double turns = original_length * frequency / kTurn;
    slow_down(frequency, factor, turns < many ? (turns <= few ? 1 : (many - turns) / (many - few)) : 0);
  }
}

/// YaRN (Peng and others, 2023) does the same with a ramp over the pairs' indices, and sharpens the attention.
void scale_as_yarn(const JsonField& settings, double theta, double original_length, int64_t max_positions,
                   RopeSpec& rope) {
  const double factor = positive_or(settings["factor"], max_positions / original_length);
  rope.origin = {RopeKind::Yarn,
                 theta,
                 factor,
                 original_length,
                 positive_or(settings["beta_fast"], 32),
                 positive_or(settings["beta_slow"], 1),
                 settings["truncate"].boolean_or(true)};
  const auto pairs = static_cast<double>(rope.inverse_frequencies.size());
  const auto pair_that_turns = [&](double turns) {
    return pairs * std::log(original_length / (turns * kTurn)) / std::log(theta);
  };
  double first = pair_that_turns(rope.origin.beta_fast);
  double last = pair_that_turns(rope.origin.beta_slow);
  if (rope.origin.truncate) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  for (size_t i = 0; i < rope.inverse_frequencies.size(); ++i) {
    slow_down(rope.inverse_frequencies[i], factor, (i - first) / (last == first ? 0.001 : last - first));
  }

  const auto sharpening = [factor](double weight) { return factor <= 1 ? 1 : 1 + 0.1 * weight * std::log(factor); };
  const double usual = is_on(settings["mscale"]) && is_on(settings["mscale_all_dim"])
                           ? sharpening(positive(settings["mscale"])) / sharpening(positive(settings["mscale_all_dim"]))
                           : sharpening(1);
  rope.scale = static_cast<float>(positive_or(settings["attention_factor"], usual));
}

std::vector<float> divided(std::vector<float> frequencies, const JsonField& factors) {
  const std::vector<JsonField> items = factors.items();
  if (items.size() != frequencies.size())
    factors.reject(fmt::format("has {} entries for {} frequencies; correct it", items.size(), frequencies.size()));
  for (size_t i = 0; i < items.size(); ++i) slow_down(frequencies[i], positive(items[i]), 1);
  return frequencies;
}

/// LongRoPE (Ding and others, 2024) has one factor for each pair in short samples, and another in long ones.
void scale_as_longrope(const JsonField& settings, double original_length, int64_t max_positions, RopeSpec& rope) {
  rope.origin.kind = RopeKind::LongRope;
  rope.long_frequencies = divided(rope.inverse_frequencies, settings["long_factor"]);
  rope.inverse_frequencies = divided(rope.inverse_frequencies, settings["short_factor"]);
  rope.longest_short = static_cast<int64_t>(std::min<double>(original_length, op::kNoWindow));
  const double factor = positive_or(settings["factor"], max_positions / original_length);
  const double usual = factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(original_length));
  rope.scale = static_cast<float>(positive_or(settings["attention_factor"], usual));
}

/// The pairs span the whole head, but only a share of them turns.
void stop_slow_pairs(const JsonField& settings, RopeSpec& rope) {
  const JsonField share = settings["partial_rotary_factor"];
  if (positive_or(share, 1) > 1) share.reject("is above 1; correct it");
  rope.origin.kind = RopeKind::Proportional;
  rope.origin.factor = positive_or(settings["factor"], 1);
  std::vector<float>& frequencies = rope.inverse_frequencies;
  const auto turning = static_cast<int64_t>(positive_or(share, 1) * static_cast<double>(frequencies.size()));
  std::fill(frequencies.begin() + turning, frequencies.end(), 0.0F);
  for (float& frequency : frequencies) slow_down(frequency, rope.origin.factor, 1);
}

int64_t rotated_size(const JsonField& settings, const RopeFields& fields, int64_t head_size) {
  constexpr std::string_view kKey = "partial_rotary_factor";
  for (const JsonField& share : {settings[kKey], fields.config[kKey]}) {
    if (!fields.rotated_share && share.number_or(1) != 1)
      share.reject("is not 1, which Burnish does not support in this family; use a model that rotates whole heads");
  }
  const JsonField share = settings[kKey] ? settings[kKey] : fields.config[kKey];
  const double size = std::floor(static_cast<double>(head_size) * positive_or(share, fields.rotated_share.value_or(1)));
  if (size < 2 || size > static_cast<double>(head_size) || std::fmod(size, 2) != 0)
    share.reject(fmt::format("must choose an even number of a head's {} values; correct it", head_size));
  return static_cast<int64_t>(size);
}

void refuse_unknown_settings(const JsonField& settings, std::span<const std::string_view> own_keys) {
  if (!settings) return;
  for (const auto& [key, field] : settings.members()) {
    if (is_on(field) && std::ranges::count(kKnownKeys, key) + std::ranges::count(own_keys, key) == 0) {
      field.reject("is a RoPE setting that Burnish does not know; remove it if it has no effect");
    }
  }
}

RopeSpec read_settings(const JsonField& settings, const RopeFields& fields, int64_t head_size, int64_t max_positions) {
  const JsonField theta_field = settings["rope_theta"] ? settings["rope_theta"] : fields.old_theta;
  const double theta = positive_or(theta_field, fields.default_theta);
  if (theta <= 1) theta_field.reject("must be above 1; correct it");
  if (fields.old_theta.number_or(theta) != theta) {
    fields.old_theta.reject(
        fmt::format("disagrees with the {} among the other RoPE settings; keep one of them", theta));
  }
  constexpr std::string_view kOriginalLength = "original_max_position_embeddings";
  const double original_length = positive_or(
      fields.config[kOriginalLength], fields.is_phi ? 4096 : positive_or(settings[kOriginalLength], max_positions));

  const JsonField kind_field = settings["rope_type"] ? settings["rope_type"] : settings["type"];
  const std::string kind = kind_field.string_or("default");
  const int64_t size = kind == "proportional" ? head_size : rotated_size(settings, fields, head_size);
  RopeSpec rope{.inverse_frequencies = plain_frequencies(theta, size), .origin = {.theta = theta}};
  if (fields.is_phi && kind != "default") {
    if (kind != "longrope" && kind != "su" && kind != "yarn")
      kind_field.reject("must be default or longrope in this family; correct it");
    scale_as_longrope(settings, original_length, max_positions, rope);
  } else if (kind == "linear") {
    rope.origin = {RopeKind::Linear, theta, positive(settings["factor"])};
    for (float& frequency : rope.inverse_frequencies) slow_down(frequency, rope.origin.factor, 1);
  } else if (kind == "llama3") {
    scale_as_llama3(settings, original_length, rope);
  } else if (kind == "yarn") {
    scale_as_yarn(settings, theta, original_length, max_positions, rope);
  } else if (kind == "proportional") {
    stop_slow_pairs(settings, rope);
  } else if (kind != "default") {
    kind_field.reject(
        fmt::format("is {}, which Burnish does not support; use default, linear, llama3, yarn or proportional",
                    kind_field.json().dump()));
  } else if (!kind_field && settings["factor"]) {
    kind_field.reject("is missing, so the factor means nothing; add it");
  }
  refuse_unknown_settings(settings, fields.own_keys);
  return rope;
}

}  // namespace

RopeSpec read_rope(const RopeFields& fields, int64_t head_size, int64_t max_positions) {
  RopeSpec rope = read_settings(fields.parameters, fields, head_size, max_positions);
  if (!fields.old_scaling || !is_on(*fields.old_scaling)) return rope;
  RopeSpec old = read_settings(*fields.old_scaling, fields, head_size, max_positions);
  if (is_on(fields.parameters) && old != rope)
    fields.old_scaling->reject("disagrees with rope_parameters; keep one of them");
  return old;
}

}  // namespace burnish
