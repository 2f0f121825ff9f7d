// op::PoLora for one pair of factors, as a GPU's block or a CPU's thread computes it.
//
// A factor is read three times, in tiles of [columns, rank]. All else is products of [rank, rank] matrices, each of
// which acts on a tile from the right.
#pragma once

#include <cmath>

#include "core/inline.h"
#include "ops/update_ops.h"

namespace burnish {

/// out[i][j] = left(i, k) right[k][j], summed over k. `right` and `out` are contiguous, and `out` is neither factor.
struct SmallProduct {
  float* out;
  const float* left;
  const float* right;
  int rows;
  int depth;
  int columns;
  int left_row_stride;
  int left_depth_stride;
  bool accumulates;
};

/// The floats that a PoLoraUpdate works in.
struct PoLoraRoom {
  static constexpr int kTileValues = 2048;
  static constexpr int kMostColumns = 256;  ///< Of a tile. A team has no more lanes than this.
  static constexpr int kTileFloats = 2 * kTileValues + kMostColumns;

  static BURNISH_SHARED constexpr int64_t square_floats(int64_t rank) { return 7 * rank * rank; }

  float* tiles;
  float* squares;
};

/// All of a Team's lanes make the same calls. It has `lane()`, `lanes()`, `wait()` for the others, and
/// `multiply(SmallProduct)`, which computes this lane's part.
template <typename Team>
class PoLoraUpdate {
 public:
  BURNISH_SHARED PoLoraUpdate(const op::PoLora& op, int64_t pair, const PoLoraRoom& room)
      : op_(op),
        factors_(static_cast<const Factor*>(op.pairs.data) + 2 * pair),
        rank_(factors_->rank),
        area_(rank_ * rank_),
        tile_(room.tiles),
        other_tile_(tile_ + PoLoraRoom::kTileValues),
        metric_(other_tile_ + PoLoraRoom::kTileValues),
        gram_(room.squares),
        other_gram_(gram_ + area_),
        spare_(other_gram_ + area_),
        whiteners_(spare_ + 3 * area_) {}

  BURNISH_SHARED void run() const {
    float norms = 0;
    for (int side = 0; side < 2; ++side) norms += measure(factors_[side], whiteners_ + (1 - side) * area_);
    for (int side = 0; side < 2; ++side) {
      const float* whitener = whiteners_ + side * area_;
      const float size = norms * find_direction(factors_[side], whitener);
      move(factors_[side], whitener, size > 0 ? static_cast<float>(op_.rate) / size : 0);
    }
  }

 private:
  using Factor = op::PoLora::Factor;

  static constexpr float kDamping = 1e-4F;
  static constexpr float kPolarDamping = 1e-5F;
  static constexpr float kCurvatureDecay = 0.99F;
  static constexpr float kLeastTrace = 1e-30F;
  static constexpr int kSquarings = 8;
  /// Each multiplies a small eigenvalue by 2.25, so these bring kPolarDamping to 1 within fp32's precision.
  static constexpr int kNewtonSchulzSteps = 19;

  static BURNISH_SHARED float* floats(const Tensor& vector) { return static_cast<float*>(vector.data); }

  template <typename Visit>
  static BURNISH_SHARED void each(int count, Visit visit) {
    for (int i = Team::lane(); i < count; i += Team::lanes()) visit(i);
    Team::wait();
  }

  /// out = left right, where both `out` and `left` have so many rows.
  BURNISH_SHARED void multiply(float* out, const float* left, const float* right, int rows) const {
    Team::multiply({out, left, right, rows, rank_, rank_, rank_, 1, false});
    Team::wait();
  }

  /// out = leftᵀ right, or that is added to it.
  BURNISH_SHARED void multiply_transposed(float* out, const float* left, const float* right, int rows,
                                          bool accumulates) const {
    Team::multiply({out, left, right, rank_, rows, rank_, 1, rank_, accumulates});
    Team::wait();
  }

  BURNISH_SHARED float identity(int entry) const { return entry % (rank_ + 1) == 0 ? 1 : 0; }

  BURNISH_SHARED float trace(const float* square) const {
    float sum = 0;
    for (int entry = 0; entry < area_; entry += rank_ + 1) sum += square[entry];
    Team::wait();
    return sum;
  }

  /// The op's λ.
  BURNISH_SHARED float largest_eigenvalue(const float* square) const {
    float* power = spare_;
    float* product = spare_ + area_;
    for (int squarings = 0; squarings <= kSquarings; ++squarings) {
      const float* unscaled = squarings == 0 ? square : product;
      const float sum = trace(unscaled);
      if (sum < kLeastTrace) return 0;
      each(area_, [&](int entry) { power[entry] = unscaled[entry] / sum; });
      multiply(product, power, squarings < kSquarings ? power : square, rank_);
    }
    return trace(product);
  }

  /// The op's root of `gram_`, which this overwrites. In the coupled iteration of Newton and Schulz, y goes to the
  /// square root and z to its inverse.
  BURNISH_SHARED void inverse_root(float damping, float* out) const {
    const float largest = largest_eigenvalue(gram_);
    if (largest == 0) return each(area_, [&](int entry) { out[entry] = 0; });
    float* y = gram_;
    float* z = spare_;
    float* step = spare_ + area_;
    float* next_y = spare_ + 2 * area_;
    each(area_, [&](int entry) {
      y[entry] = y[entry] / largest + damping * identity(entry);
      z[entry] = identity(entry);
    });
    for (int i = 0; i < kNewtonSchulzSteps; ++i) {
      multiply(step, z, y, rank_);
      each(area_, [&](int entry) { step[entry] = 1.5F * identity(entry) - 0.5F * step[entry]; });
      float* next_z = y;
      multiply(next_y, y, step, rank_);
      multiply(next_z, step, z, rank_);
      y = next_y;
      next_y = z;
      z = next_z;
    }
    each(area_, [&](int entry) { out[entry] = z[entry] / sqrtf(largest); });
  }

  /// Some columns of a factor.
  struct Tile {
    const Factor& factor;
    int first;
    int columns;

    BURNISH_SHARED int size() const { return columns * factor.rank; }
    /// Where an entry lies in the op's vectors.
    BURNISH_SHARED int place(int entry) const {
      return factor.first + entry % factor.rank * factor.row_stride +
             (first + entry / factor.rank) * factor.column_stride;
    }
  };

  /// For each call, `metric_` has the tile's part of Q.
  template <typename Visit>
  BURNISH_SHARED void for_tiles(const Factor& factor, Visit visit) const {
    const float* curvature = floats(op_.curvature) + factor.first_curvature;
    float largest = 0;
    for (int k = Team::lane(); k < factor.columns; k += Team::lanes()) largest = fmaxf(largest, curvature[k]);
    each(Team::lanes(), [&](int lane) { metric_[lane] = largest; });
    for (int lane = 0; lane < Team::lanes(); ++lane) largest = fmaxf(largest, metric_[lane]);
    Team::wait();

    const int fitting = PoLoraRoom::kTileValues / rank_;
    const int most = fitting < PoLoraRoom::kMostColumns ? fitting : PoLoraRoom::kMostColumns;
    for (int first = 0; first < factor.columns; first += most) {
      const Tile tile{factor, first, factor.columns - first < most ? factor.columns - first : most};
      each(tile.columns, [&](int k) { metric_[k] = (largest > 0 ? curvature[first + k] / largest : 1) + kDamping; });
      visit(tile);
    }
  }

  BURNISH_SHARED float gradient_at(int place) const {
    return static_cast<float>(op_.gradient_scale) * floats(op_.gradients)[place];
  }

  /// beta1 * mean + (1 - beta1) * g
  BURNISH_SHARED float next_mean_at(int place) const {
    const auto beta = static_cast<float>(op_.beta1);
    return beta * floats(op_.mean)[place] + (1 - beta) * gradient_at(place);
  }

  /// Returns the factor's norm, and writes the other one's C.
  BURNISH_SHARED float measure(const Factor& factor, float* others_whitener) const {
    for_tiles(factor, [&](const Tile& tile) {
      each(tile.size(), [&](int entry) {
        tile_[entry] = floats(op_.values)[tile.place(entry)];
        other_tile_[entry] = tile_[entry] * metric_[entry / rank_];
      });
      multiply_transposed(gram_, other_tile_, tile_, tile.columns, tile.first > 0);
      multiply_transposed(other_gram_, tile_, tile_, tile.columns, tile.first > 0);
    });
    inverse_root(kDamping, others_whitener);
    return sqrtf(largest_eigenvalue(other_gram_));
  }

  /// Updates the mean, leaves root(Z Zᵀ) C in `other_gram_`, and returns |D|.
  BURNISH_SHARED float find_direction(const Factor& factor, const float* whitener) const {
    for_tiles(factor, [&](const Tile& tile) {
      each(tile.size(), [&](int entry) {
        const int place = tile.place(entry);
        floats(op_.mean)[place] = next_mean_at(place);
        tile_[entry] = next_mean_at(place) / sqrtf(metric_[entry / rank_]);
      });
      multiply(other_tile_, tile_, whitener, tile.columns);
      each(tile.size(), [&](int entry) { tile_[entry] = other_tile_[entry] / metric_[entry / rank_]; });
      multiply_transposed(gram_, other_tile_, other_tile_, tile.columns, tile.first > 0);
      multiply_transposed(other_gram_, tile_, other_tile_, tile.columns, tile.first > 0);
    });
    inverse_root(kPolarDamping, gram_);
    float* turn = spare_ + 2 * area_;
    multiply(turn, gram_, whitener, rank_);
    multiply(spare_, other_gram_, turn, rank_);
    multiply_transposed(gram_, turn, spare_, rank_, false);  // D Dᵀ
    each(area_, [&](int entry) { other_gram_[entry] = turn[entry]; });
    return sqrtf(largest_eigenvalue(gram_));
  }

  /// Subtracts `length` times D, and updates the curvature.
  BURNISH_SHARED void move(const Factor& factor, const float* whitener, float length) const {
    for_tiles(factor, [&](const Tile& tile) {
      each(tile.size(), [&](int entry) { tile_[entry] = next_mean_at(tile.place(entry)) / metric_[entry / rank_]; });
      multiply(other_tile_, tile_, whitener, tile.columns);
      multiply(tile_, other_tile_, other_gram_, tile.columns);
      each(tile.size(), [&](int entry) {
        floats(op_.values)[tile.place(entry)] -= length * tile_[entry];
        tile_[entry] = gradient_at(tile.place(entry));
      });
      multiply(other_tile_, tile_, whitener, tile.columns);
      each(tile.columns, [&](int k) {
        float squares = 0;
        for (int entry = k * rank_; entry < (k + 1) * rank_; ++entry)
          squares += other_tile_[entry] * other_tile_[entry];
        float& curvature = floats(op_.curvature)[factor.first_curvature + tile.first + k];
        curvature = kCurvatureDecay * curvature + (1 - kCurvatureDecay) * squares / static_cast<float>(rank_);
      });
    });
  }

  const op::PoLora& op_;
  const Factor* factors_;
  int rank_;
  int area_;
  float* tile_;
  float* other_tile_;
  float* metric_;
  float* gram_;
  float* other_gram_;
  float* spare_;      ///< Three squares.
  float* whiteners_;  ///< The C of each factor.
};

}  // namespace burnish
