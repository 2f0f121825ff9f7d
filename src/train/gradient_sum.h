#pragma once

#include <array>
#include <map>
#include <vector>

#include "execute/sweep.h"
#include "ranks/ranks.h"
#include "train/optimizer.h"

namespace burnish {

/// Adds up a step's gradients over its passes and ranks, so that each rank's optimizer gets the sum for its own share.
/// A layer's gradients are on their way while backward runs the layers below it.
///
/// A round sends every layer once. Whole gradients add up in place, and need one round, in a rank's last pass. Those in
/// windows need a round in each pass. A rank with fewer passes than another takes part in the other rounds with zeros.
class GradientSum final : public GradientSink {
 public:
  GradientSum(Device& device, Ranks& ranks, const Decoder& decoder, const Optimizer& optimizer);

  void start(int64_t passes, bool accumulates) override;
  void before_layer(int layer) override;
  void after_layer(int layer) override;
  void finish() override;

 private:
  /// Gradients that lie together, such as a layer's.
  struct Bucket {
    Optimizer::Range range;
    Tensor gradients;
  };

  std::vector<Piece> pieces_of(const Bucket& bucket) const;

  Device& device_;
  Ranks& ranks_;
  const Decoder& decoder_;
  const Parameters& parameters_;
  const Optimizer& optimizer_;
  std::map<int, Bucket> layers_;  ///< Those that train anything.
  std::vector<Bucket> outside_;   ///< The embedding and the head, which both ends of backward may add to.
  int64_t quiet_passes_ = 0;      ///< Still to come before the first round.
  int64_t rounds_left_ = 0;
  std::array<Ranks::Ticket, 2> sent_{};  ///< The last from each window.
};

}  // namespace burnish
