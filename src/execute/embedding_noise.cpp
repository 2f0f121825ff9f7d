#include "execute/embedding_noise.h"

#include <cmath>

#include "core/random.h"

namespace burnish {
namespace {

constexpr int64_t kWindows = int64_t{1} << 17;
constexpr int64_t kWindowStride = 8;  // Kernels read rows in aligned chunks of this many values.

}  // namespace

EmbeddingNoise::EmbeddingNoise(Device& device, const ModelSpec& model, const NoiseOptions& options, uint64_t key)
    : options_(options) {
  const int64_t width = model.decoder.width;
  const Tensor pool = device.arena().push(model.dtype, 1, kWindows * kWindowStride + width);
  std::vector<float> values(pool.columns);
  for (size_t i = 0; i < values.size(); ++i) values[i] = random_signed_unit(key, i);
  device.write(values, pool);
  windows_ = {pool.data, pool.dtype, kWindows, width, kWindowStride};
}

Tensor EmbeddingNoise::embed(const Decoder& decoder, const Pass& pass, std::span<const Sample> samples,
                             std::span<const int64_t> indices, uint64_t step_key) const {
  Device& device = pass.device;
  const int64_t width = windows_.columns;
  const Tensor embeddings = decoder.embed(pass);
  const Arena::Scope scope(device.arena());

  std::vector<int32_t> choices;
  for (const int64_t index : indices) {
    const uint64_t sample_key = random_bits(~step_key, index);  // Dropout has the sequence of `step_key` itself.
    for (int64_t position = 0; position < samples[index].length(); ++position)
      choices.push_back(static_cast<int32_t>(random_bits(sample_key, position) % kWindows));
  }
  const Tensor chosen = device.arena().push(DType::I32, 1, std::ssize(choices));
  device.backend().upload(choices.data(), chosen);

  const Tensor noise = pass.push(width);
  int64_t first = 0;
  for (const int64_t index : indices) {
    const int64_t count = samples[index].length();
    const int64_t length = options_.length > 0 ? options_.length : count;
    device.run(op::GatherRows{.source = windows_,
                              .indices = chosen.slice_columns(first, count),
                              .scale = static_cast<float>(options_.alpha / std::sqrt(length * width)),
                              .output = noise.slice_rows(first, count)});
    first += count;
  }
  // The buffers of this scope are fewer than forward takes next, so they cost no memory.
  device.run(op::Add{noise, embeddings});
  return embeddings;
}

}  // namespace burnish
