#include "execute/image_encoder.h"

#include <algorithm>
#include <numeric>

#include "core/random.h"

namespace burnish {
namespace {

int64_t tokens_in(const Pass& pass, const PassLayout& layout) {
  return std::max(pass.batch.positions.columns, std::ssize(layout.rows));
}

}  // namespace

ImageEncoder::ImageEncoder(const Tower& tower, const ModelSpec& model, int64_t longest_sample)
    : tower_(tower),
      rope_(model.decoder.ropes.front()),
      longest_sample_(longest_sample),
      reader_(tower.spec().patches, model.dtype) {}

void ImageEncoder::expect(std::vector<SourcedImage> images) {
  std::erase_if(images, [&](const SourcedImage& image) { return kept_.contains(image.placed.key); });
  reader_.expect(images);
}

std::vector<float> ImageEncoder::rotations_at(std::span<const std::array<int32_t, 3>> positions) {
  if (rotations_.empty()) rotations_ = rotation_table(rope_, longest_sample_);
  const std::vector<uint8_t>& axes = spec().axes;
  const size_t columns = 2 * axes.size();
  std::vector<float> values(positions.size() * columns);
  for (size_t token = 0; token < positions.size(); ++token) {
    for (size_t pair = 0; pair < axes.size(); ++pair) {
      const float* row = &rotations_[positions[token][axes[pair]] * columns];
      values[token * columns + pair] = row[pair];
      values[token * columns + axes.size() + pair] = row[axes.size() + pair];
    }
  }
  return values;
}

void ImageEncoder::push_rows(Pass& pass, const ImageLayout& layout, int64_t tokens, bool trains) {
  Device& device = pass.device;
  ImageRows& images = pass.batch.images = layout.upload(device, pass.batch.tokens.columns, tokens);
  images.wants_gradient = trains && tower_.is_trained();
  images.vectors = device.arena().push(pass.dtype, layout.vectors, tower_.vector_width());
  images.ahead = spec().two_way == TowerSpec::TwoWay::NoLayers ? Tensor{} : images.ahead;
  if (spec().axes.empty()) return;

  images.rotations = device.arena().push(DType::F32, tokens, 2 * std::ssize(spec().axes));
  pass.batch.positions = device.arena().push(DType::I32, 1, tokens);
  if (layout.positions.empty()) return;
  device.write(rotations_at(layout.positions), images.rotations);
  std::vector<int32_t> counting(tokens);
  std::iota(counting.begin(), counting.end(), 0);
  device.backend().upload(counting.data(), pass.batch.positions);
}

ImageEncoder::Saved ImageEncoder::encode(Pass& pass, const PassLayout& layout, bool trains, uint64_t dropout_key) {
  const ImageLayout host(layout, pass.batch.tokens.columns);
  if (host.images.empty()) return {};
  push_rows(pass, host, tokens_in(pass, layout), trains);

  Backend& backend = pass.device.backend();
  Saved saved;
  for (const ImageLayout::Image& image : host.images) {
    const PlacedImage& placed = image.placed;
    const Tensor vectors = vectors_of(pass, image.first_vector, placed.grid);
    if (const auto kept = kept_.find(placed.key); kept != kept_.end()) {
      backend.upload(kept->second.data(), vectors);
      continue;
    }
    const PatchReader::Patches patches = reader_.take(image);
    const TowerInput input{placed.grid, *patches, random_bits(dropout_key, placed.key[0])};
    tower_.forward(pass, input, vectors);
    if (pass.batch.images.wants_gradient) saved.images.push_back({image.first_vector, input, patches});
  }

  // Only now, so that the device has all the images queued before the host waits for one.
  for (const ImageLayout::Image& image : host.images) {
    const Tensor vectors = vectors_of(pass, image.first_vector, image.placed.grid);
    if (tower_.is_trained() || kept_bytes_ + vectors.bytes() > kept_limit_ || kept_.contains(image.placed.key))
      continue;
    std::vector<std::byte> bytes(vectors.bytes());
    backend.download(vectors, bytes.data());
    kept_.emplace(image.placed.key, std::move(bytes));
    kept_bytes_ += vectors.bytes();
  }
  return saved;
}

ImageEncoder::Saved ImageEncoder::pretend(Pass& pass, const PassLayout& layout, bool trains, int64_t largest) {
  ImageLayout host;
  host.vectors = pass.batch.tokens.columns;
  push_rows(pass, host, tokens_in(pass, layout), trains);
  const TowerInput input{{1, static_cast<int32_t>(std::min(largest, host.vectors))}};
  tower_.forward(pass, input, vectors_of(pass, 0, input.grid));
  return pass.batch.images.wants_gradient ? Saved{{{0, input, nullptr}}} : Saved{};
}

void ImageEncoder::backward(const Pass& pass, const Saved& saved, bool recomputes) const {
  for (const auto& [first, input, patches] : saved.images)
    tower_.backward(pass, input, vectors_of(pass, first, input.grid), recomputes);
}

}  // namespace burnish
