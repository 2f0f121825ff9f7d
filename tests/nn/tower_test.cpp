// Images in passes. tests/python compares the values with transformers'; here, ways of computing them must agree.
#include <atomic>

#include "check/random_images.h"
#include "nn/small_towers.h"
#include "train/planner.h"
#include "train/preference_objective.h"

namespace burnish {
namespace {

constexpr Plan kRoomy{.longest_sample = 16, .pass_tokens = 64, .head_rows = 16, .largest_image = 6};

std::vector<ModelSpec> seeing_models(DType dtype = DType::F32) {
  return {qwen_like_model(dtype), siglip_like_model(dtype), gemma4_like_model(dtype)};
}

/// Noise, which counts how often it is read.
class CountedImages final : public ImageSource {
 public:
  explicit CountedImages(const ModelSpec& model) : noise_(model.decoder.tower.value().patches.token_side()) {}

  RgbImage pixels(const PlacedImage& image) const override {
    ++reads;
    return noise_.pixels(image);
  }

  mutable std::atomic<int> reads = 0;

 private:
  RandomImages noise_;
};

/// Three images in four samples: one sample has none, one has two, and one image comes twice.
struct Album {
  explicit Album(const ModelSpec& model) : source(std::make_shared<CountedImages>(model)) {
    add({noise_at(1, {2, 3}, 1)});
    add({});
    add({noise_at(0, {2, 1}, 2), noise_at(2, {2, 3}, 1)});
    add({noise_at(3, {2, 2}, 3)});
  }

  void add(std::vector<PlacedImage> images) {
    const std::vector<int32_t> ids = {3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5};
    std::vector<int32_t> labels = ids;
    std::fill_n(labels.begin(), 8, kMaskedLabel);
    rows.add(ids, labels, {std::move(images), source});
  }

  std::shared_ptr<CountedImages> source;
  Rows rows;
};

using Towers = OnHost;

TEST_P(Towers, SamplesInOnePassAreAsIfAlone) {
  for (const ModelSpec& model : seeing_models()) {
    const Album album(model);
    SmallTrainer together(*backend, model, kRoomy);
    SmallTrainer apart(*backend, model, {.longest_sample = 11, .pass_tokens = 11, .head_rows = 2, .largest_image = 6});
    EXPECT_NEAR(together.step(album.rows, 1, 0).loss.mean, apart.step(album.rows, 1, 0).loss.mean, 1e-5);
    EXPECT_LT(relative_distance(together.gradients(), apart.gradients()), 1e-5);
  }
}

TEST_P(Towers, AnImageReachesLaterTokensButNoEarlierOne) {
  for (const ModelSpec& model : seeing_models()) {
    SmallTrainer trainer(*backend, model, kRoomy);
    const std::vector<int32_t> ids(9, 3);
    const auto logits_with = [&](uint64_t key) {
      return trainer.logits(ids, 9, images_for(model, {noise_at(0, {1, 2}, 1), noise_at(2, {2, 3}, key)}).view());
    };
    const std::vector<float> one = logits_with(2);
    const std::vector<float> other = logits_with(3);
    const size_t row = model.decoder.vocabulary;
    EXPECT_TRUE(have_same_bits(std::span(one).first(2 * row), std::span(other).first(2 * row)));
    EXPECT_GT(relative_distance(std::span(one).last(row), std::span(other).last(row)), 1e-3);
  }
}

TEST_P(Towers, RecomputationChangesNoBit) {
  for (ModelSpec model : seeing_models()) {
    model.dropout = 0.25F;
    const Album album(model);
    Plan tight = kRoomy;
    tight.recomputed = model.decoder.block_count();
    SmallTrainer keeping(*backend, fully_trained(model), kRoomy);
    SmallTrainer recomputing(*backend, fully_trained(model), tight);
    keeping.step(album.rows, 1, 0);
    recomputing.step(album.rows, 1, 0);
    EXPECT_TRUE(have_same_bits(recomputing.gradients(), keeping.gradients()));
  }
}

TEST_P(Towers, AFrozenTowerSeesEachImageOnceAndGivesTheSameBits) {
  for (const ModelSpec& adapted : seeing_models()) {
    for (const ModelSpec& model : {with_frozen_tower(adapted), adapted}) {
      const Album album(model);
      SmallTrainer forgetting(*backend, model, kRoomy);
      SmallTrainer keeping(*backend, model, kRoomy);
      keeping.keep_image_vectors(1 << 20);
      for (const int64_t step : {1, 2}) keeping.step(album.rows, step, 0.01);
      EXPECT_EQ(album.source->reads, model == adapted ? 6 : 3);
      for (const int64_t step : {1, 2}) forgetting.step(album.rows, step, 0.01);
      EXPECT_TRUE(have_same_bits(keeping.values(), forgetting.values()));
    }
  }
}

TEST_P(Towers, OnlyPromptsWithTheSameImagesAreShared) {
  for (const ModelSpec& model : seeing_models()) {
    Rows rows;
    for (const uint64_t key : {1, 1, 2}) {
      constexpr int32_t kNo = kMaskedLabel;
      rows.add({3, 0, 0, 0, 0, 1, 4, 3, 0, 0, 0, 0, 1, 5},
               {kNo, kNo, kNo, kNo, kNo, kNo, 4, kNo, kNo, kNo, kNo, kNo, kNo, 5},
               images_for(model, {noise_at(1, {2, 2}, key)}));
    }
    std::vector<Sample> pairs = {rows[0], rows[1], rows[2]};
    for (Sample& pair : pairs) pair.rejected_length = 7;
    const PreferenceOptions options{.method = Method::Simpo, .beta = 1};
    const PreferenceObjective objective(options, {});
    const Workload workload{.preference = options, .largest_image = 4};
    const auto gradients_with = [&](double dropout) {  // Dropout, however slight, keeps prompts apart.
      ModelSpec spec = model;
      spec.dropout = static_cast<float>(dropout);
      Trainer trainer(*backend, spec, measure_plan(*backend, spec, workload, kRoomy), {});
      fill_with_random_weights(trainer.device(), spec, trainer.decoder().parameters(), 1, 0.2F);
      trainer.step(pairs, 1, 0, objective);
      return trainer.device().read(trainer.decoder().parameters().gradients());
    };
    EXPECT_LT(relative_distance(gradients_with(0), gradients_with(1e-9)), 1e-4);
  }
}

TEST_P(Towers, ThePlanHoldsASampleThatIsAllImage) {
  for (const ModelSpec& adapted : seeing_models()) {
    for (const ModelSpec& model : {with_frozen_tower(adapted), fully_trained(adapted)}) {
      Rows rows;
      rows.add(std::vector(25, 1), std::vector(25, 1), images_for(model, {noise_at(0, {4, 6}, 1)}));
      for (const int64_t limit : {int64_t{1} << 40, int64_t{0}}) {
        const Plan plan =
            choose_plan(*backend, model, {.longest_sample = 25, .step_tokens = 25, .largest_image = 24}, {limit});
        Trainer trainer(*backend, model, plan, {});
        fill_with_random_weights(trainer.device(), model, trainer.decoder().parameters(), 1);
        EXPECT_EQ(trainer.step(rows, 1, 0.01).fault, "");
        EXPECT_LE(trainer.device().arena().peak(), plan.arena_bytes());
        EXPECT_GT(trainer.device().arena().peak(), plan.arena_bytes() / 100 * 98);
      }
    }
  }
}

BURNISH_TEST_ON_HOST(Towers);

TEST(TowersOnAGpu, AgreeWithTheReference) {
  const auto gpu = make_emulated("emulator", "");
  const auto reference = make_backend("reference");
  for (const ModelSpec& adapted : seeing_models(DType::BF16)) {
    const ModelSpec model = fully_trained(adapted);
    const Album album(model);
    SmallTrainer actual(*gpu, model, kRoomy);
    SmallTrainer expected(*reference, model, kRoomy);
    EXPECT_NEAR(actual.step(album.rows, 1, 0).loss.mean, expected.step(album.rows, 1, 0).loss.mean, 0.02);
    EXPECT_LT(relative_distance(actual.gradients(), expected.gradients()), 0.05);
  }
}

}  // namespace
}  // namespace burnish
