#pragma once

#include <optional>
#include <span>
#include <vector>

#include "nn/context.h"
#include "nn/tower/patches.h"

namespace burnish {

struct TowerInput {
  ImageGrid grid;
  /// From cut_into_patches. The planner has none, and then gets the same ops and memory without the host's work.
  std::span<const std::byte> patches{};
  uint64_t dropout_key = 0;
};

/// One image's way through a tower: what its steps know of it. It is pushed on the arena, and lasts until the caller's
/// scope ends. Unless they say otherwise, the tensors are int32 vectors with a value for each patch.
struct ImagePass {
  /// `pass` is the one that the image is in. `rotating` is the tower's attention, if that has a RoPE.
  ImagePass(const Pass& pass, const PatchSpec& patch_spec, const tower::Attention* rotating, const TowerInput& input);

  /// For a Linear on so many rows.
  Pass with_rows(int64_t rows) const;
  /// Pushes a matrix with as many rows as this one.
  Tensor push(const Tensor& like, int64_t columns) const { return device.arena().push(dtype, like.rows, columns); }

  Device& device;
  DType dtype;
  float dropout;
  bool adapters_off;
  const PatchSpec& spec;
  ImageGrid grid;
  std::vector<PatchPlace> places;  ///< Empty for the planner.

  Tensor pixels;  ///< [patches, values] in the compute type. The rows' padding holds zeros.
  Tensor counting;
  Tensor ahead;  ///< These two are as in op::Attention.
  Tensor offsets;
  Tensor token_of_patch;
  Tensor token_starts;  ///< [tokens + 1]: each token's first patch.
  Tensor dropout_keys;
  Tensor rotations;  ///< fp32 [patches, rotated_size]: op::Rope's table.
};

/// A GPU turns heads whose size is a multiple of 16, so others are padded to that.
int64_t rotated_size(const tower::Attention& attention);

}  // namespace burnish
