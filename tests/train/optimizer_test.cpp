#include <cmath>
#include <numeric>

#include "core/random.h"
#include "nn/small_model.h"

namespace burnish {
namespace {

/// An optimizer on one adapter of 4,096 values, which start at 1.
class Updates : public OnHost {
 protected:
  /// Returns the mean value after one update with each of these gradients.
  double mean_after(const OptimizerOptions& options, double rate, const std::vector<float>& gradients) {
    ModelSpec model = plain_model();
    model.decoder.width = 40;
    model.adapters = {{{0, paths::kQuery}, 64, 1}};
    model.dtype = backend->info().computes_bf16 ? DType::BF16 : DType::F32;
    Device device(*backend, 1 << 20);
    const Decoder decoder(device, model, 1);
    const Parameters& parameters = decoder.parameters();
    Optimizer optimizer(device, parameters, options);
    device.write(std::vector(4096, 1.0F), parameters.values());
    for (const float gradient : gradients) {
      device.write(std::vector(4096, gradient), parameters.gradients());
      optimizer.update(device, rate, 64 * std::abs(gradient));
    }
    const std::vector<float> values = device.read(parameters.values());
    return std::accumulate(values.begin(), values.end(), 0.0) / 4096;
  }
};

TEST_P(Updates, TooSmallForBf16StillAddUp) { EXPECT_NEAR(mean_after({}, 1e-5, std::vector(1000, 1.0F)), 0.990, 1e-4); }

TEST_P(Updates, FollowAdamsFormula) {
  // The first moves by the rate. Then the corrected mean is 0.39 / 0.19, and the variance 0.009999 / 0.001999.
  const double second = 0.39 / 0.19 / std::sqrt(0.009999 / 0.001999);
  EXPECT_NEAR(mean_after({.max_grad_norm = 0}, 0.1, {1, 3}), 1 - 0.1 - 0.1 * second, 1e-6);
}

TEST_P(Updates, DecayIsApartFromTheGradient) { EXPECT_NEAR(mean_after({.weight_decay = 0.5}, 0.1, {0}), 0.95, 1e-6); }

TEST_P(Updates, ClippingScalesOnlyLongGradients) {
  // With epsilon 1, the first update is g / (g + 1). A norm of 64 means g = 1.
  EXPECT_NEAR(mean_after({.epsilon = 1, .max_grad_norm = 64}, 1, {3}), 1 - 0.5, 1e-6);
  EXPECT_NEAR(mean_after({.epsilon = 1, .max_grad_norm = 64}, 1, {0.25F}), 1 - 0.2, 1e-6);
  EXPECT_NEAR(mean_after({.epsilon = 1, .max_grad_norm = 0}, 1, {3}), 1 - 0.75, 1e-6);
}

// After the gradient falls, the variance decays by less than a code in each step, and most values are not their block's
// largest.
TEST_P(Updates, EightBitStateFollowsFp32State) {
  const auto moved = [&](bool eight_bit) {
    SmallTrainer trainer(*backend, plain_model(), kOnePass,
                         {.optimizer = {.max_grad_norm = 0, .eight_bit = eight_bit}});
    trainer.fill(trainer.parameters().values(), 0);
    std::vector<float> gradients(trainer.parameters().values().columns);
    for (uint64_t step = 0; step < 1000; ++step) {
      for (size_t i = 0; i < gradients.size(); ++i) {
        const float size = i % 100 == 0 ? 1 : (step < 100 ? 0.3F : 0.03F);
        gradients[i] = size * (1 + random_bell(step, i));
      }
      trainer.device().write(gradients, trainer.parameters().gradients());
      trainer.optimizer().update(trainer.device(), 1e-3, 1);
    }
    return trainer.values();
  };
  const double distance = relative_distance(moved(true), moved(false));
  EXPECT_GT(distance, 0);
  EXPECT_LT(distance, 0.1);
}

// Adam's first step moves each value by its rate. These matrices end in the middle of blocks of 8-bit moments.
TEST_P(Updates, LoraPlusSpeedsUpOnlyB) {
  for (const bool eight_bit : {false, true}) {
    SmallTrainer trainer(*backend, elaborate_model(), kOnePass,
                         {.optimizer = {.max_grad_norm = 0, .eight_bit = eight_bit, .b_rate_ratio = 16}});
    trainer.fill(trainer.parameters().values(), 0);
    float gradient = 1;
    for (const Parameter& parameter : trainer.parameters().all()) {
      if (parameter.gradient) trainer.fill(parameter.gradient, gradient *= 2);
    }
    for (int step = 0; step < 3; ++step) trainer.optimizer().update(trainer.device(), 0.01, 1);
    for (const Parameter& parameter : trainer.parameters().all()) {
      if (!parameter.gradient) continue;
      for (const float value : trainer.device().read(parameter.value))
        ASSERT_NEAR(value, parameter.role == Role::LoraB ? -0.48 : -0.03, 1e-5) << eight_bit;
    }
  }
}

BURNISH_TEST_ON_HOST(Updates);

}  // namespace
}  // namespace burnish
