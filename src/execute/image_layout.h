// Where a pass's images lie, and what that does to its masks and positions.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "execute/patch_reader.h"
#include "nn/context.h"

namespace burnish {

/// The tokens of one text that lie in a pass. They hold whole images.
struct Stretch {
  Images images;  ///< All of the text's.
  int64_t first = 0;
  int64_t count = 0;

  /// Those that lie in it.
  std::span<const PlacedImage> own_images() const;
};

struct PassLayout {
  std::vector<Stretch> stretches;
  /// The batch's row for each of their tokens, and for any more that the planner pretends. Empty if none are shared.
  std::vector<int32_t> rows{};
};

/// Of the text token at this place, in a model whose positions have axes; see TowerSpec::axes.
int64_t position_after(const Images& images, int64_t place);

/// The host's side of ImageRows.
struct ImageLayout {
  struct Image : SourcedImage {
    int64_t first_vector = 0;
  };

  std::vector<Image> images;  ///< Each once, in the order of their vectors.
  int64_t vectors = 0;
  std::vector<int32_t> vector_of_row;
  std::vector<int32_t> ahead;                     ///< For each token, as is the next.
  std::vector<std::array<int32_t, 3>> positions;  ///< In time, row and column.

  ImageLayout() = default;
  ImageLayout(const PassLayout& layout, int64_t rows);

  /// Pushes and returns all but the vectors and the rotations. The room depends only on the numbers of rows and tokens.
  ImageRows upload(Device& device, int64_t rows, int64_t tokens) const;
};

}  // namespace burnish
