#pragma once

#include <map>
#include <span>
#include <vector>

#include "execute/image_layout.h"
#include "nn/tower/tower.h"

namespace burnish {

/// Gives passes their images: it reads them ahead, runs the tower, and remembers what a frozen one made of them.
class ImageEncoder {
 public:
  /// What backward needs of the images in a pass.
  struct Saved {
    struct Image {
      int64_t first_vector;
      TowerInput input;
      PatchReader::Patches patches;  ///< Owns those of the input.
    };
    std::vector<Image> images;
  };

  /// The tower must outlive it. No position may reach `longest_sample`.
  ImageEncoder(const Tower& tower, const ModelSpec& model, int64_t longest_sample);

  const TowerSpec& spec() const { return tower_.spec(); }

  /// So many bytes of vectors may stay on the host. The first to come stay, which is best if all come once an epoch.
  void keep_up_to(int64_t bytes) { kept_limit_ = bytes; }
  /// `encode` will get these, in this order.
  void expect(std::vector<SourcedImage> images);

  /// Pushes `pass.batch.images`, unless the layout has none. `dropout_key` is the step's.
  Saved encode(Pass& pass, const PassLayout& layout, bool trains, uint64_t dropout_key = 0);
  /// For the planner: takes the room of a pass in which every token is an image's, and none has more than `largest`.
  Saved pretend(Pass& pass, const PassLayout& layout, bool trains, int64_t largest);

  /// After the decoder's backward. With `recomputes` it takes less memory, and gives the same bits.
  void backward(const Pass& pass, const Saved& saved, bool recomputes) const;

 private:
  void push_rows(Pass& pass, const ImageLayout& layout, int64_t tokens, bool trains);
  std::vector<float> rotations_at(std::span<const std::array<int32_t, 3>> positions);
  static Tensor vectors_of(const Pass& pass, int64_t first, ImageGrid grid) {
    return pass.batch.images.vectors.slice_rows(first, grid.tokens());
  }

  const Tower& tower_;
  RopeSpec rope_;
  int64_t longest_sample_;
  std::vector<float> rotations_;  ///< The decoder's table, once positions with axes have needed it.
  std::map<ImageKey, std::vector<std::byte>> kept_;
  int64_t kept_bytes_ = 0;
  int64_t kept_limit_ = 0;
  PatchReader reader_;
};

}  // namespace burnish
