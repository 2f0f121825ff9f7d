// The backward of every module, against finite differences of the loss.
#include <cmath>
#include <numeric>

#include "core/random.h"
#include "nn/small_model.h"

namespace burnish {
namespace {

double dot(const std::vector<float>& left, const std::vector<float>& right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

class Gradients : public OnHost {
 protected:
  Gradients() {
    rows_.add({3, 1, 4, 1, 5, 9, 2}, {kMaskedLabel, kMaskedLabel, kMaskedLabel, 1, 5, kMaskedLabel, 2});
    rows_.add({22, 7, 0, 7}, {22, 7, 0, 7});
  }

  /// Checks each adapter matrix along its own gradient, which tests the length, and along a random direction.
  void expect_match_differences(const ModelSpec& model) {
    SmallTrainer trainer(*backend, model, {.longest_sample = 7, .pass_tokens = 14, .head_rows = 4});
    size_t checked = 0;
    for (const Parameter& parameter : trainer.parameters().all()) {
      if (!parameter.gradient) continue;
      SCOPED_TRACE(testing::Message() << "matrix " << checked++);
      loss(trainer);
      const std::vector<float> gradient = trainer.device().read(parameter.gradient);
      const double length = std::sqrt(dot(gradient, gradient));
      ASSERT_GT(length, 0.01);
      std::vector<float> random(gradient.size());
      for (size_t i = 0; i < random.size(); ++i) random[i] = random_bell(checked, i);
      for (std::vector<float> direction : {gradient, random}) {
        const auto norm = static_cast<float>(std::sqrt(dot(direction, direction)));
        for (float& value : direction) value /= norm;
        EXPECT_NEAR(slope(trainer, parameter.value, direction), dot(gradient, direction), 1e-3 * length + 5e-5);
      }
    }
    EXPECT_EQ(checked, 2 * model.adapters.size() + model.trained.size());
  }

 private:
  /// A step at rate zero leaves the gradients and changes no value. Its number fixes the dropout masks.
  double loss(SmallTrainer& trainer) { return trainer.step(rows_, 1, 0).loss.mean; }

  /// A central difference of sixth order. Its steps are long enough that fp32's rounding of the loss costs 2e-5.
  double slope(SmallTrainer& trainer, const Tensor& matrix, const std::vector<float>& direction) {
    constexpr float kStep = 0.02F;
    const std::vector<float> start = trainer.device().read(matrix);
    const auto loss_at = [&](float distance) {
      std::vector<float> moved = start;
      for (size_t i = 0; i < moved.size(); ++i) moved[i] += distance * direction[i];
      trainer.device().write(moved, matrix);
      return loss(trainer);
    };
    const auto across = [&](float steps) { return loss_at(steps * kStep) - loss_at(-steps * kStep); };
    const double weighted = 45 * across(1) - 9 * across(2) + across(3);
    trainer.device().write(start, matrix);
    return weighted / (60 * kStep);
  }

  Rows rows_;
};

TEST_P(Gradients, OfAPlainModel) { expect_match_differences(plain_model()); }

TEST_P(Gradients, WithEveryOption) { expect_match_differences(elaborate_model()); }

TEST_P(Gradients, WithEveryOptionButDropout) {
  ModelSpec model = elaborate_model();
  model.dropout = 0;
  expect_match_differences(model);
}

TEST_P(Gradients, OfUnevenLayers) { expect_match_differences(fully_trained(uneven_model())); }

TEST_P(Gradients, OfEveryMixer) { expect_match_differences(fully_trained(hybrid_model())); }

TEST_P(Gradients, ThroughSharedKeysAndPerLayerEmbeddings) { expect_match_differences(fully_trained(sharing_model())); }

TEST_P(Gradients, ThroughALayerWithoutAdapters) {
  ModelSpec model = plain_model();
  model.adapters = {{{0, paths::kKey}, 16, 1}};
  expect_match_differences(model);
}

BURNISH_TEST_ON_HOST(Gradients);

}  // namespace
}  // namespace burnish
