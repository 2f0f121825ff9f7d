#include "execute/image_layout.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace burnish {
namespace {

/// An image takes fewer positions than tokens.
int64_t positions_saved(const PlacedImage& image) {
  return image.grid.tokens() - std::max(image.grid.rows, image.grid.columns);
}

}  // namespace

std::span<const PlacedImage> Stretch::own_images() const {
  const auto at = [&](int64_t place) { return std::ranges::lower_bound(images.all, place, {}, &PlacedImage::first); };
  return {at(first), at(first + count)};
}

int64_t position_after(const Images& images, int64_t place) {
  int64_t position = place;
  for (const PlacedImage& image : images.within(place).all) position -= positions_saved(image);
  return position;
}

ImageLayout::ImageLayout(const PassLayout& layout, int64_t rows) : vector_of_row(rows, -1) {
  std::map<ImageKey, int64_t> first_vectors;
  for (const Stretch& stretch : layout.stretches) {
    int64_t place = stretch.first;
    auto position = static_cast<int32_t>(position_after(stretch.images, place));
    const auto add_text_up_to = [&](int64_t end) {
      for (; place < end; ++place, ++position) positions.push_back({position, position, position});
      ahead.resize(positions.size());
    };
    for (const PlacedImage& image : stretch.own_images()) {
      add_text_up_to(image.first);
      const auto [entry, is_new] = first_vectors.try_emplace(image.key, vectors);
      if (is_new) {
        images.push_back({{image, stretch.images.source->shared_from_this()}, vectors});
        vectors += image.grid.tokens();
      }
      const auto count = static_cast<int32_t>(image.grid.tokens());
      for (int32_t i = 0; i < count; ++i) {
        const size_t token = positions.size();
        vector_of_row[layout.rows.empty() ? token : layout.rows[token]] = static_cast<int32_t>(entry->second) + i;
        ahead.push_back(count - 1 - i);
        positions.push_back({position, position + i / image.grid.columns, position + i % image.grid.columns});
      }
      place = image.end();
      position += count - static_cast<int32_t>(positions_saved(image));
    }
    add_text_up_to(stretch.first + stretch.count);
  }
}

ImageRows ImageLayout::upload(Device& device, int64_t rows, int64_t tokens) const {
  // Each vector is a row of one matrix, so that one copy carries them all.
  enum Row : uint8_t { VectorOfRow, TextRows, Takers, TakerStarts, Ahead, RowCount };
  const Tensor matrix = device.arena().push(DType::I32, RowCount, tokens + 1);
  std::vector<int32_t> host(RowCount * matrix.stride);
  const auto at = [&](Row row, int64_t column) -> int32_t& { return host[row * matrix.stride + column]; };

  for (const int32_t vector : vector_of_row) {  // This is a counting sort.
    if (vector >= 0) ++at(TakerStarts, vector);
  }
  std::partial_sum(&at(TakerStarts, 0), &at(TakerStarts, vectors) + 1, &at(TakerStarts, 0));
  for (auto row = static_cast<int32_t>(vector_of_row.size()) - 1; row >= 0; --row) {
    const int32_t vector = at(VectorOfRow, row) = vector_of_row[row];
    at(TextRows, row) = vector < 0 ? row : -1;
    if (vector >= 0) at(Takers, --at(TakerStarts, vector)) = row;
  }
  std::ranges::copy(ahead, &at(Ahead, 0));
  device.backend().upload(host.data(), {matrix.data, DType::I32, 1, std::ssize(host), std::ssize(host)});

  const auto view = [&](Row row, int64_t size) { return matrix.slice_rows(row, 1).slice_columns(0, size); };
  return {.vector_of_row = view(VectorOfRow, rows),
          .text_rows = view(TextRows, rows),
          .takers = view(Takers, rows),
          .taker_starts = view(TakerStarts, vectors + 1),
          .ahead = view(Ahead, tokens)};
}

}  // namespace burnish
