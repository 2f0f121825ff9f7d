#include <algorithm>
#include <cmath>
#include <utility>

#include "nn/small_model.h"

namespace burnish {
namespace {

constexpr double kAlpha = 5;

class Noise : public OnHost {
 protected:
  /// What a step adds to each sample's embeddings, in units of alpha / sqrt(width).
  std::vector<std::vector<float>> noise_of(const Rows& rows, const TrainerOptions& options, int64_t step = 1,
                                           const Plan& plan = kOnePass) {
    const ModelSpec model = plain_model();
    SmallTrainer trainer(*backend, model, plan, options);
    trainer.fill(trainer.parameter({kNoLayer, paths::kEmbedding}), 0);
    std::vector<float> inputs;
    bool awaits_input = false;
    trainer.device().watcher = [&](const Op& op) {
      const auto* norm = std::get_if<op::AddNorm>(&op);
      if (trainer.device().place.part == "embedding") {
        awaits_input = true;
      } else if (norm != nullptr && std::exchange(awaits_input, false)) {
        std::ranges::copy(trainer.device().read(norm->input), std::back_inserter(inputs));
      }
    };
    trainer.step(rows, step, 0);

    const int64_t width = model.decoder.width;
    for (float& value : inputs) value /= static_cast<float>(kAlpha / std::sqrt(width));
    std::vector<std::vector<float>> noise;
    auto next = inputs.begin();
    for (const Sample& sample : std::span<const Sample>(rows)) {
      noise.emplace_back(next, next + sample.length() * width);
      next += sample.length() * width;
    }
    return noise;
  }
};

TEST_P(Noise, IsUniformWithinAlphaOverTheRootOfLengthTimesWidth) {
  const Rows rows(std::vector<int64_t>(64, 16), 1);
  std::vector<float> values;
  for (const auto& sample : noise_of(rows, {.noise = {.alpha = kAlpha}}))
    std::ranges::copy(sample, std::back_inserter(values));
  const auto count = static_cast<double>(values.size());
  for (int eighth = -4; eighth < 4; ++eighth) {
    const auto inside = std::ranges::count_if(values, [&](float value) { return std::floor(value * 16) == eighth; });
    EXPECT_NEAR(inside / count, 0.125, 5 * std::sqrt(0.125 * 0.875 / count)) << eighth;
  }
  EXPECT_NEAR(std::ranges::max(values), 0.25, 1e-3);
  EXPECT_NEAR(std::ranges::min(values), -0.25, 1e-3);
}

TEST_P(Noise, ScalesByEachSamplesLengthOrByAGivenOne) {
  const Rows rows({4, 16}, 1);
  const auto own = noise_of(rows, {.noise = {.alpha = kAlpha}});
  const auto given = noise_of(rows, {.noise = {.alpha = kAlpha, .length = 64}});
  for (size_t i = 0; i < own[0].size(); ++i) EXPECT_FLOAT_EQ(own[0][i], 4 * given[0][i]);
  for (size_t i = 0; i < own[1].size(); ++i) EXPECT_FLOAT_EQ(own[1][i], 2 * given[1][i]);
}

TEST_P(Noise, DependsOnSeedStepAndSampleButNotOnTheCut) {
  const Rows rows({16, 16, 16}, 1);
  const TrainerOptions options{.seed = 1, .noise = {.alpha = kAlpha}};
  const auto noise = noise_of(rows, options);
  EXPECT_EQ(noise, noise_of(rows, options, 1, {.longest_sample = 16, .pass_tokens = 16, .head_rows = 15}));
  EXPECT_GT(relative_distance(noise[0], noise[1]), 1);
  EXPECT_GT(relative_distance(noise[0], noise_of(rows, options, 2)[0]), 1);
  EXPECT_GT(relative_distance(noise[0], noise_of(rows, {.seed = 2, .noise = options.noise})[0]), 1);
}

TEST_P(Noise, AddsToTheEmbeddingsInTrainingOnly) {
  const Rows rows({9, 5}, 1);
  const double expected = SmallTrainer(*backend, plain_model()).evaluate(rows).mean;
  SmallTrainer noisy(*backend, plain_model(), kOnePass, {.noise = {.alpha = kAlpha}});
  EXPECT_EQ(noisy.evaluate(rows).mean, expected);
  EXPECT_GT(std::abs(noisy.step(rows, 1, 0).loss.mean - expected), 1e-3);
  SmallTrainer faint(*backend, plain_model(), kOnePass, {.noise = {.alpha = 1e-5}});
  EXPECT_NEAR(faint.step(rows, 1, 0).loss.mean, expected, 1e-4);
}

BURNISH_TEST_ON_HOST(Noise);

}  // namespace
}  // namespace burnish
