#include "nn/tower/image_pass.h"

#include <algorithm>
#include <cmath>

#include "core/arithmetic.h"
#include "core/random.h"
#include "nn/rotations.h"

namespace burnish {
namespace {

/// The pairs that turn with one axis come first, then those of the other, and then the padding's, which hold zeros.
std::vector<float> patch_rotations(const tower::Attention& attention, std::span<const PatchPlace> places) {
  const int64_t each = attention.head_size / 4;
  RopeSpec rope;
  for (int64_t j = 0; j < each; ++j) {
    rope.inverse_frequencies.push_back(
        1 / std::pow(static_cast<float>(attention.theta), static_cast<float>(j) / static_cast<float>(each)));
  }
  const std::vector<float> table = rotation_table(rope, std::max(places.back().row, places.back().column) + 1);

  const int64_t half = rotated_size(attention) / 2;
  const bool rows_first = attention.rope == tower::Attention::Rope::RowsThenColumns;
  std::vector<float> values(places.size() * 2 * half);
  float* out = values.data();
  for (const auto [row, column] : places) {
    for (const int64_t cosines_or_sines : {0, 1}) {
      std::copy_n(&table[(int64_t{2} * (rows_first ? row : column) + cosines_or_sines) * each], each, out);
      std::copy_n(&table[(int64_t{2} * (rows_first ? column : row) + cosines_or_sines) * each], each, out + each);
      out += half;
    }
  }
  return values;
}

}  // namespace

int64_t rotated_size(const tower::Attention& attention) { return round_up(attention.head_size, 16); }

ImagePass::ImagePass(const Pass& pass, const PatchSpec& patch_spec, const tower::Attention* rotating,
                     const TowerInput& input)
    : device(pass.device),
      dtype(pass.dtype),
      dropout(pass.dropout.probability),
      adapters_off(pass.adapters_off),
      spec(patch_spec),
      grid(input.grid) {
  const int64_t patches = grid.tokens() * spec.per_token();
  const Tensor padded = device.arena().push(dtype, patches, padded_patch_values(spec));
  pixels = padded.slice_columns(0, spec.values());
  if (rotating != nullptr) rotations = device.arena().push(DType::F32, patches, rotated_size(*rotating));

  // Each vector is a row of one matrix, so that one copy carries them all.
  enum Row : uint8_t { Counting, Ahead, Offsets, TokenOfPatch, TokenStarts, Keys, RowCount };
  const Tensor matrix = device.arena().push(DType::I32, RowCount, patches + 1);
  const auto view = [&](Row row, int64_t size) { return matrix.slice_rows(row, 1).slice_columns(0, size); };
  counting = view(Counting, patches);
  ahead = view(Ahead, patches);
  offsets = view(Offsets, 2);
  token_of_patch = view(TokenOfPatch, patches);
  token_starts = view(TokenStarts, grid.tokens() + 1);
  dropout_keys = view(Keys, patches);
  if (input.patches.empty()) return;

  std::vector<int32_t> host(RowCount * matrix.stride);
  const auto set = [&](Row row, int64_t column, auto value) {
    host[row * matrix.stride + column] = static_cast<int32_t>(value);
  };
  for (int64_t patch = 0; patch < patches; ++patch) {
    set(Counting, patch, patch);
    set(Ahead, patch, patches - 1 - patch);
    set(TokenOfPatch, patch, patch / spec.per_token());
    set(TokenStarts, patch / spec.per_token() + 1, patch + 1);
    set(Keys, patch, random_bits(input.dropout_key, patch));
  }
  set(Offsets, 1, patches);
  device.backend().upload(host.data(), {matrix.data, DType::I32, 1, std::ssize(host), std::ssize(host)});
  device.backend().upload(input.patches.data(), padded);
  places = patch_places(spec, grid);
  if (rotating != nullptr) device.write(patch_rotations(*rotating, places), rotations);
}

Pass ImagePass::with_rows(int64_t rows) const {
  const Tensor keys = dropout_keys.slice_columns(0, rows);
  return {
      device, {.tokens = counting.slice_columns(0, rows), .token_keys = keys}, dtype, {dropout, keys}, adapters_off};
}

}  // namespace burnish
