#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "nn/tower/step.h"

namespace burnish {

/// A vision tower with its projector, as a TowerSpec says. It takes one image at a time, so the bits of an image's
/// vectors do not depend on its neighbours, and may be kept.
class Tower {
 public:
  Tower(Device& device, const BuildContext& context);

  const TowerSpec& spec() const { return spec_; }
  /// Whether any of its parameters is.
  bool is_trained() const { return is_trained_; }
  /// Of a row of ImageRows::vectors.
  int64_t vector_width() const { return output_width_ * (1 + std::ssize(taps_)); }

  void stage_adapters(Device& device, bool starts_magnitudes) const;

  /// `pass` is the one that the image is in, and `vectors` are its rows of ImageRows::vectors. It keeps nothing.
  void forward(const Pass& pass, const TowerInput& input, const Tensor& vectors) const;

  /// Runs forward again, and adds to the parameters' gradients. If it `recomputes`, it keeps only each block's input
  /// until that block's turn.
  void backward(const Pass& pass, const TowerInput& input, const Tensor& d_vectors, bool recomputes) const;

 private:
  /// Steps one after another, as one step.
  struct Chain {
    std::vector<std::unique_ptr<TowerStep>> steps;
    bool is_trained = false;

    Chain(StepContext context, const tower::Chain& spec);
    TowerStep::Result forward(const ImagePass& image, Tensor x) const;
  };

  ImagePass start(const Pass& pass, const TowerInput& input) const;
  /// next = x + the block's branch. `next` may be `x`.
  void advance(const ImagePass& image, int64_t block, const Tensor& x, const Tensor& next) const;
  /// Of `vectors`: part 0 is the projector's, and the others are the taps'.
  Tensor part_of(const Tensor& vectors, size_t part) const;
  /// `x` is what came out of the block. `d_x` is optional, and is added to.
  void taps_backward(const ImagePass& image, int64_t block, const Tensor& x, const Tensor& d_vectors,
                     const Tensor& d_x) const;

  TowerSpec spec_;
  int64_t output_width_;
  Chain stem_;
  std::vector<Chain> blocks_;
  std::optional<Chain> projector_;
  std::vector<Chain> taps_;
  std::optional<tower::Attention> rotating_;
  bool is_trained_ = false;
};

}  // namespace burnish
