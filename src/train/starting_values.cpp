#include "train/starting_values.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/random.h"

namespace burnish {
namespace {

uint64_t key_of(const Parameter& parameter, uint64_t seed, RandomUse use) {
  const uint64_t layer_key = random_bits(random_key(seed, use), parameter.site.layer);
  return random_bits(random_bits(layer_key, parameter.site.path.stream()), static_cast<uint64_t>(parameter.role));
}

/// One stretch of random bytes, repeated: the host could not make billions in reasonable time.
void fill_with_random_bytes(Backend& backend, const Tensor& bytes, uint64_t key, uint8_t mask, uint8_t least) {
  constexpr uint64_t kEveryByte = 0x0101010101010101;
  std::vector<uint64_t> words(std::min<int64_t>(bytes.columns / 8 + 1, 65537));
  for (size_t i = 0; i < words.size(); ++i) words[i] = (random_bits(key, i) & mask * kEveryByte) + least * kEveryByte;
  const int64_t stretch = 8 * std::ssize(words);
  for (int64_t first = 0; first < bytes.columns; first += stretch) {
    backend.upload(words.data(), bytes.slice_columns(first, std::min(stretch, bytes.columns - first)));
  }
}

/// Evenly spaced from -1 to 1, which gives random codes a deviation of about 0.6.
std::vector<float> even_table(int64_t entries) {
  std::vector<float> table(entries);
  for (int64_t i = 0; i < entries; ++i) table[i] = 2 * static_cast<float>(i) / static_cast<float>(entries - 1) - 1;
  return table;
}

/// The bounds of a tower's clamps, such that they cut off only the largest values.
std::map<Path, float> clamp_bounds(const DecoderSpec& decoder) {
  constexpr float kBound = 2;
  std::map<Path, float> values;
  if (!decoder.tower) return values;
  for (const tower::Chain& block : decoder.tower->blocks) {
    for (const tower::Step& step : block) {
      const auto* linears = std::get_if<tower::Linears>(&step);
      if (linears == nullptr) continue;
      for (const tower::Linears::Part& part : linears->parts) {
        for (size_t i = 0; i < part.bounds.size(); ++i) values[part.bounds[i]] = i % 2 == 0 ? -kBound : kBound;
      }
    }
  }
  return values;
}

}  // namespace

void start_adapters(Device& device, const Parameters& parameters, uint64_t seed) {
  device.run(op::Zero{parameters.values()});
  for (const Parameter& parameter : parameters.all()) {
    if (parameter.role != Role::LoraA) continue;
    const uint64_t key = key_of(parameter, seed, RandomUse::AdapterStart);
    const float bound = 1 / std::sqrt(static_cast<float>(parameter.value.columns));
    std::vector<float> values(parameter.value.size());
    for (size_t i = 0; i < values.size(); ++i) values[i] = bound * random_signed_unit(key, i);
    device.backend().upload(values.data(), parameter.value);
  }
}

void fill_with_random_weights(Device& device, const ModelSpec& model, const Parameters& parameters, uint64_t seed,
                              float deviation) {
  const std::map<Path, float> bounds = clamp_bounds(model.decoder);
  for (const Parameter& parameter : parameters.all()) {
    if (parameter.role == Role::LoraA || parameter.role == Role::LoraB) continue;
    const auto& [site, role, value, gradient, working] = parameter;
    op::FillRandom fill{.target = value, .key = key_of(parameter, seed, RandomUse::BenchWeights), .deviation = 0};
    if (value.dtype == DType::U8) {
      // MXFP4's codes have a deviation of about 3, and each block gets one of two neighbouring exponents.
      const bool scales = role == Role::Exponents;
      fill_with_random_bytes(device.backend(), value, fill.key, scales ? 1 : 0xff,
                             scales ? 127 + std::ilogb(deviation / 3) : 0);
      continue;
    }
    if (role == Role::CodeValues || role == Role::ScaleValues) {
      device.write(even_table(value.columns), value);
      continue;
    }
    if (role == Role::Scales || role == Role::ScaleOffset) {
      fill.mean = deviation / 0.6F;
    } else if (role == Role::ScaleScales) {
      fill.mean = deviation / 4;
    } else if (bounds.contains(site.path)) {
      fill.mean = bounds.at(site.path);
    } else if (role == Role::Magnitudes || site.is_buffer()) {
      fill.mean = 1;
    } else if (site.is_norm() && role == Role::Weight) {
      fill.mean = 1 - model.decoder.gain_offset_of(site.path);
    } else {
      fill.deviation = deviation;
    }
    device.run(fill);
  }
}

}  // namespace burnish
