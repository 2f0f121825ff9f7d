// A vision tower as plain data. It turns an image into a vector for each of its placeholder tokens, by chains of steps
// on a matrix that starts with a row for each patch. Each step's width of input follows from the step before it.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <variant>
#include <vector>

#include "nn/branch_specs.h"

namespace burnish {
namespace tower {

/// A LayerNorm, with a weight and a bias, or an RMSNorm, which has no gain if its path is absent.
struct Norm {
  Path path;
  bool is_layer_norm = false;
  float epsilon = 0;
  float gain_offset = 0;  ///< An RMSNorm's.

  bool operator==(const Norm&) const = default;
};

/// Linear modules of one input, with their outputs side by side. Only these can take adapters.
struct Linears {
  struct Part {
    Path path;
    int64_t outputs = 0;
    /// Optional, in all parts or none: buffers with the least and the greatest input, and then likewise output.
    std::array<Path, 4> bounds{};

    bool operator==(const Part&) const = default;
  };

  std::vector<Part> parts;
  bool has_bias = false;

  bool operator==(const Linears&) const = default;
};

/// A product with a matrix that takes no adapter, such as a convolution over whole patches. Its inputs may be any
/// number.
struct Matrix {
  Path path;
  int64_t outputs = 0;
  bool has_bias = false;
  bool inputs_first = false;  ///< It is stored as [inputs, outputs], and has no bias.

  bool operator==(const Matrix&) const = default;
};

struct Gelu {
  bool is_exact = false;

  bool operator==(const Gelu&) const = default;
};

/// activation(the first half of a row) * the second half
struct Glu {
  op::Activation activation = op::Activation::GeluTanh;

  bool operator==(const Glu&) const = default;
};

/// Among all of an image's patches. It takes queries, keys and values side by side.
struct Attention {
  /// With d the head size, each axis turns d / 4 pairs, of which pair j has the frequency theta^(-4j / d).
  enum class Rope : uint8_t {
    None,
    RowsThenColumns,  ///< i pairs with i + d / 2. The first pairs turn with the patch's row.
    HalfForEachAxis,  ///< Each half of a head is a head of its own. The first turns with the patch's column.
  };

  int64_t heads = 0;
  int64_t key_heads = 0;
  int64_t head_size = 0;
  float scale = 1;
  Rope rope = Rope::None;
  double theta = 0;
  /// Optional: RMSNorms on each head, before RoPE. With them, the values are normalised too, without a gain.
  Path query_norm;
  Path key_norm;
  float norm_epsilon = 0;

  bool operator==(const Attention&) const = default;
};

/// Adds a learned embedding of each patch's place.
struct Positions {
  enum class Table : uint8_t {
    Stretched,    ///< [side * side, width], row by row, interpolated to the image's patches with the corners aligned.
    AxisByAxis,   ///< [2 * side, width]: a row for each column of patches, and then one for each row. Both are added.
    Alternating,  ///< The same, but for column 0, row 0, column 1 and so on.
  };

  Path path;
  Table table = Table::Stretched;
  int64_t side = 0;

  bool operator==(const Positions&) const = default;
};

/// The next two leave a row for each token. This one is `scale` times the mean of its patches.
struct Pool {
  float scale = 1;

  bool operator==(const Pool&) const = default;
};

/// A token's patches side by side, row by row.
struct Join {
  bool operator==(const Join&) const = default;
};

/// As op::Standardize, with two buffers.
struct Standardize {
  float scale = 1;
  Path shifts;
  Path factors;

  bool operator==(const Standardize&) const = default;
};

using Step = std::variant<Norm, Linears, Matrix, Gelu, Glu, Attention, Positions, Pool, Join, Standardize>;
using Chain = std::vector<Step>;

}  // namespace tower

/// How pixels become the tower's input.
struct PatchSpec {
  int64_t side = 0;            ///< In pixels.
  int64_t merged = 1;          ///< A token stands for a square of so many patches on each side.
  int64_t frames = 1;          ///< A video's patch spans so many, and an image is repeated for them.
  bool channels_last = false;  ///< A patch's values are ordered y, x, channel, rather than channel, frame, y, x.
  /// For each channel: value = (byte / 255 - mean) / deviation
  std::array<float, 3> mean = {0.5F, 0.5F, 0.5F};
  std::array<float, 3> deviation = {0.5F, 0.5F, 0.5F};

  int64_t values() const { return 3 * frames * side * side; }
  int64_t per_token() const { return merged * merged; }
  /// In pixels.
  int64_t token_side() const { return merged * side; }
  bool operator==(const PatchSpec&) const = default;
};

struct TowerSpec {
  /// What comes out of the tower's block with this index also goes through `projector`. The k-th such result is added
  /// to the image's rows after layer k of the decoder.
  struct Tap {
    int64_t block = 0;
    tower::Chain projector;

    bool operator==(const Tap&) const = default;
  };

  /// The decoder's layers in which an image's tokens see all of that image.
  enum class TwoWay : uint8_t { NoLayers, SlidingLayers, AllLayers };

  PatchSpec patches;
  tower::Chain stem;
  std::vector<tower::Chain> blocks;  ///< x += chain(x), so a layer has two.
  tower::Chain projector;            ///< It ends at the decoder's width.
  std::vector<Tap> taps;

  TwoWay two_way = TwoWay::NoLayers;
  /// If any: for each pair of the decoder's only RoPE, whether it turns with time (0), the row (1) or the column (2).
  /// In an image that starts at p, token (r, c) is at (p, p + r, p + c), and the text goes on at p + its longer side.
  std::vector<uint8_t> axes;
  int32_t stand_in = 0;  ///< The token whose per-layer embeddings a placeholder takes.
  /// As files state them, where that is neither [outputs, inputs] nor a vector's. A scalar's is empty.
  std::map<Path, std::vector<int64_t>> stored_shapes;

  /// Those of its Linears, in order.
  std::vector<Projection> projections() const;
  bool operator==(const TowerSpec&) const = default;
};

/// Of what a step makes of rows of this width.
int64_t width_after(const tower::Step& step, int64_t width, const PatchSpec& patches);
int64_t width_after(const tower::Chain& chain, int64_t width, const PatchSpec& patches);

}  // namespace burnish
