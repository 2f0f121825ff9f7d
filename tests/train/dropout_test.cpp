#include "ops/dropout.h"

#include "nn/small_model.h"

namespace burnish {
namespace {

constexpr int64_t kLength = 16;
constexpr int64_t kColumns = 1024;
constexpr double kRate = 0.25;

/// Whether each input of a sample is dropped, token by token.
using Mask = std::vector<bool>;

/// The masks that the kernels are told to use in a step of two equal samples, for each adapter and each sample.
std::vector<Mask> masks_of_step(uint64_t seed, int64_t number) {
  const auto backend = make_backend("reference");
  ModelSpec model = plain_model();
  model.dropout = kRate;
  SmallTrainer trainer(*backend, model, kOnePass, {.seed = seed});
  std::vector<Mask> masks;
  trainer.device().watcher = [&](const Op& op) {
    const auto* linear = std::get_if<op::Linear>(&op);
    if (linear == nullptr) return;
    for (const op::Adapter& adapter : linear->low_rank.adapters) {
      for (int64_t token = 0; token < 2 * kLength; ++token) {
        if (token % kLength == 0) masks.emplace_back();
        const DropoutMask mask(linear->dropout.token_keys.row<int32_t>()[token], adapter.dropout_key,
                               linear->dropout.probability);
        for (uint32_t column = 0; column < kColumns; ++column) masks.back().push_back(!mask.keeps(column));
      }
    }
  };
  const Rows row({kLength}, 1);
  trainer.step(std::vector{row[0], row[0]}, number, 0);
  return masks;
}

/// The share of places that both drop, with `right` moved along by `shift`.
double dropped_by_both(const Mask& left, const Mask& right, size_t shift = 0) {
  double count = 0;
  for (size_t i = 0; i < left.size(); ++i) count += left[i] && right[(i + shift) % right.size()] ? 1 : 0;
  return count / static_cast<double>(left.size());
}

// The tolerances are five standard deviations of 16,384 draws.
TEST(Dropout, DropsAtItsRateAndIndependentlyOfNeighbours) {
  const std::vector<Mask> masks = masks_of_step(1, 1);
  ASSERT_EQ(masks.size(), 14 * 2);
  for (const Mask& mask : masks) {
    EXPECT_NEAR(dropped_by_both(mask, mask), kRate, 0.017);
    EXPECT_NEAR(dropped_by_both(mask, mask, 1), kRate * kRate, 0.011);
    EXPECT_NEAR(dropped_by_both(mask, mask, kColumns), kRate * kRate, 0.011);
  }
}

TEST(Dropout, IsIndependentBetweenAdaptersAndSamples) {
  const std::vector<Mask> masks = masks_of_step(1, 1);
  for (size_t i = 0; i < masks.size(); ++i) {
    for (size_t j = 0; j < i; ++j) EXPECT_NEAR(dropped_by_both(masks[i], masks[j]), kRate * kRate, 0.0095);
  }
}

TEST(Dropout, IsIndependentBetweenStepsAndSeeds) {
  const std::vector<Mask> masks = masks_of_step(1, 1);
  EXPECT_TRUE(masks == masks_of_step(1, 1));
  for (const std::vector<Mask>& others : {masks_of_step(1, 2), masks_of_step(2, 1)}) {
    for (size_t i = 0; i < masks.size(); ++i) EXPECT_NEAR(dropped_by_both(masks[i], others[i]), kRate * kRate, 0.0095);
  }
}

TEST(Dropout, IsOffInEvaluation) {
  const auto backend = make_backend("reference");
  const Rows rows({9, 5}, 1);
  ModelSpec model = elaborate_model();
  SmallTrainer dropping(*backend, model);
  model.dropout = 0;
  const double expected = SmallTrainer(*backend, model).step(rows, 1, 0).loss.mean;
  EXPECT_EQ(dropping.evaluate(rows).mean, expected);
  EXPECT_NE(dropping.step(rows, 1, 0).loss.mean, expected);
}

}  // namespace
}  // namespace burnish
