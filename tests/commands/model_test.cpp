#include "burnish/model.h"

#include <algorithm>
#include <stdexcept>

#include "support/testing.h"

namespace burnish {
namespace {

class AtEachStep final : public Observer {
 public:
  explicit AtEachStep(std::function<void(int64_t)> act) : act_(std::move(act)) {}
  void on_step(const StepReport& report) override { act_(report.step); }

 private:
  std::function<void(int64_t)> act_;
};

class Fit : public testing::Test {
 protected:
  ConfigSource source() const {
    return {.file = STORED_RUN "/run.yml",
            .overrides = {{"base_model", STORED_RUN "/model"},
                          {"datasets.0.path", STORED_RUN "/data.jsonl"},
                          {"dataset_prepared_path", folder_.path() / "cache"},
                          {"output_dir", folder_.path() / "out"},
                          {"threads", "1"}}};
  }
  std::vector<float> logits() { return model_.logits(prompt_).values; }

  const std::vector<int32_t> prompt_ = {5, 6, 7};
  const std::vector<Override> three_steps_ = {{"max_steps", "3"}, {"warmup_steps", "0"}};
  TemporaryFolder folder_;
  Observer silent_;
  Model model_{source(), Model::Use::Training, silent_};
};

TEST_F(Fit, AnObserverUsesTheWeightsOfEachStepAndTheLastAreTheResult) {
  std::vector<std::vector<float>> seen = {logits()};
  AtEachStep observer([&](int64_t /*step*/) {
    seen.push_back(logits());
    const auto last_row = seen.back().end() - std::ssize(seen.back()) / std::ssize(prompt_);
    EXPECT_EQ(model_.generate(prompt_, {.max_new_tokens = 1}).tokens.at(0),
              std::max_element(last_row, seen.back().end()) - last_row);
    EXPECT_TRUE(is_refused([&] { model_.zero_gradients(); }, {"`fit` is training"}));
  });
  EXPECT_EQ(model_.fit(three_steps_, observer).steps, 3);
  ASSERT_EQ(seen.size(), 4);
  EXPECT_EQ(std::ranges::adjacent_find(seen), seen.end());
  EXPECT_EQ(logits(), seen.back());
  EXPECT_EQ(Model(source(), Model::Use::Inference, silent_).logits(prompt_).values, seen.back());
}

TEST_F(Fit, AnObserverThatThrowsLeavesTheWeightsAsTheyWere) {
  model_.fit(three_steps_, silent_);
  const std::vector<float> before = logits();
  AtEachStep observer([](int64_t step) {
    if (step == 2) throw std::logic_error("enough");
  });
  EXPECT_THROW(model_.fit(three_steps_, observer), std::logic_error);
  EXPECT_EQ(logits(), before);
}

TEST_F(Fit, RefusesTheKeysOfTheModelInAnyForm) {
  for (const Override& setting :
       {Override{"lora_r", "4"}, {"special_tokens.pad_token", "x"}, {"datasets.0.chat_template", "chatml"}})
    EXPECT_TRUE(is_refused([&] { model_.fit({&setting, 1}, silent_); }, {"describes the model"})) << setting.key;
}

}  // namespace
}  // namespace burnish
