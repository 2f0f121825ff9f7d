#include <cmath>

#include "nn/small_model.h"
#include "train/planner.h"
#include "train/preference_loss.h"
#include "train/preference_objective.h"

namespace burnish {
namespace {

constexpr int32_t kNo = kMaskedLabel;

PreferenceOptions options_of(Method method) {
  return {.method = method, .beta = 0.5, .terms = {DpoTerm{}}, .nll_weight = method == Method::Kto ? 0 : 0.3};
}

/// Prompts of two tokens, and answers of uneven lengths.
class Preferences {
 public:
  explicit Preferences(Method method) {
    const Rows random({10, 6, 9, 7, 8}, 1);
    for (int64_t index = 0; index < 5; ++index) {
      const std::vector<int32_t> ids(random[index].input_ids.begin(), random[index].input_ids.end());
      const int64_t rejected = method == Method::Kto ? index % 2 * std::ssize(ids) : 3 + index % 2 * (index / 2);
      std::vector<int32_t> labels = ids;
      for (const size_t first : {size_t{0}, (ids.size() - rejected) % ids.size()})
        labels[first] = labels[first + 1] = kNo;
      rows_.add(ids, labels);
      samples.push_back({rows_[index].input_ids, rows_[index].labels, rejected});
      if (method == Method::Kto) mismatched_.push_back(rows_[index]);
    }
    options = options_of(method);
    inputs.mismatched = mismatched_;
  }

  PreferenceObjective objective() const { return {options, inputs}; }

  std::vector<Sample> samples;
  PreferenceOptions options;
  PreferenceInputs inputs;

 private:
  Rows rows_;
  std::vector<Sample> mismatched_;
};

TEST(PreferenceLoss, HasTheValuesWorkedOutByHand) {
  const std::vector<int32_t> labels = {kNo, 1, 1, kNo, 1};
  const Sample pair{labels, labels, 2};
  const auto loss_of = [&](const PreferenceOptions& options, const Scores& policy, const Scores& reference = {}) {
    PreferenceLoss loss(options, {&pair, 1});
    const Scores slopes = loss.add(pair, policy, reference);
    return std::pair(loss.result().mean, slopes.chosen);
  };
  const double ln2 = std::log(2);
  const double ln3 = std::log(3);
  // A margin of log 3 is a probability of 3/4.
  const PreferenceOptions dpo{.method = Method::Dpo, .beta = 0.5, .terms = {DpoTerm{}}};
  EXPECT_NEAR(loss_of(dpo, {-5, -7}, {-5 - ln3, -7 + ln3}).first, std::log(4.0 / 3), 1e-12);
  EXPECT_NEAR(loss_of(dpo, {-5, -7}, {-5 - ln3, -7 + ln3}).second, -0.5 / 4, 1e-12);
  EXPECT_EQ(loss_of(dpo, {-4000, 0}), std::pair(2000.0, -0.5));
  // (4 / 2 + 1 - 1)²
  EXPECT_EQ(loss_of({.method = Method::Dpo, .beta = 0.5, .terms = {{DpoTerm::Kind::Ipo}}}, {-1, -3}, {-5, -2}).first,
            4);
  EXPECT_NEAR(loss_of({.method = Method::Simpo, .beta = 2, .simpo_gamma = 1}, {-2, -1.5}).first, ln2, 1e-12);
  // The odds are 1 and 1/3.
  const PreferenceOptions orpo{.method = Method::Orpo, .beta = 1, .nll_weight = 1};
  EXPECT_NEAR(loss_of(orpo, {-2 * ln2, -2 * ln2}).first, ln2 + std::log(4.0 / 3), 1e-12);
  EXPECT_TRUE(std::isfinite(loss_of(orpo, {0, 0}).first + loss_of(orpo, {0, 0}).second));
}

using Preference = OnHost;

TEST_P(Preference, TheSidesOfAPairAreAsIfAlone) {
  SmallTrainer trainer(*backend, elaborate_model());
  const Preferences data(Method::Dpo);
  const std::vector<Scores> scores = trainer.score(data.samples);
  const auto alone = [&](const Sample& side) { return -trainer.evaluate({&side, 1}).mean * side.trained_tokens(); };
  for (size_t i = 0; i < scores.size(); ++i) {
    EXPECT_NEAR(scores[i].chosen, alone(data.samples[i].chosen()), 1e-4);
    EXPECT_NEAR(scores[i].rejected, alone(data.samples[i].rejected()), 1e-4);
  }
}

TEST_P(Preference, AdaptersThatAreOffGiveTheModelWithoutThem) {
  ModelSpec quantized = elaborate_model();
  for (const Site site : quantized.decoder.projection_sites()) {
    if (site.layer == 0) quantized.quantized.push_back({site, {}});
  }
  for (const ModelSpec& model : {elaborate_model(), quantized}) {
    SmallTrainer base(*backend, model);
    for (const Parameter& parameter : base.parameters().all()) {
      if (parameter.role == Role::LoraB) base.fill(parameter.value, 0);
    }
    Preferences data(Method::Dpo);
    data.options.nll_weight = 0;
    SmallTrainer trainer(*backend, model);
    const double loss = trainer.evaluate(data.samples, data.objective()).mean;
    const std::vector<Scores> reference = base.score(data.samples);
    data.inputs.reference = reference;
    EXPECT_NEAR(loss, trainer.evaluate(data.samples, data.objective()).mean, 1e-5);
    EXPECT_GT(std::abs(loss - std::log(2)), 1e-2);
  }
}

TEST_P(Preference, TheGradientDoesNotDependOnHowAStepIsCut) {
  for (const Method method : {Method::Dpo, Method::Simpo, Method::Orpo, Method::Kto}) {
    const Preferences data(method);
    for (const ModelSpec& model : {elaborate_model(), fully_trained(elaborate_model())}) {
      SmallTrainer whole(*backend, model);
      const double loss = whole.step(data.samples, 1, 0, data.objective()).loss.mean;
      for (const Plan& plan : {Plan{10, 10, 1}, Plan{10, 17, 3, 4, 2, 4}}) {
        SmallTrainer cut(*backend, model, plan);
        EXPECT_NEAR(cut.step(data.samples, 1, 0, data.objective()).loss.mean, loss, 1e-5);
        EXPECT_LT(relative_distance(cut.gradients(), whole.gradients()), 1e-5);
      }
    }
  }
}

TEST_P(Preference, PlannedPeakIsTheObservedOne) {
  for (const Method method : {Method::Dpo, Method::Orpo, Method::Kto}) {
    const Workload workload{.longest_sample = 40, .step_tokens = 40, .preference = options_of(method)};
    const int64_t rejected = method == Method::Kto ? 0 : 40;
    const Rows rows({40 + rejected, 40}, 1);
    const Sample sample{rows[0].input_ids, rows[0].labels, rejected};
    const PreferenceObjective objective(workload.preference, {{&rows[1], method == Method::Kto ? 1U : 0U}});
    for (const ModelSpec& model : {elaborate_model(), fully_trained(plain_model())}) {
      for (const int64_t limit : {int64_t{1} << 40, int64_t{0}}) {
        const Plan plan = choose_plan(*backend, model, workload, {limit});
        Trainer trainer(*backend, model, plan, {});
        fill_with_random_weights(trainer.device(), model, trainer.decoder().parameters(), 1);
        EXPECT_EQ(trainer.step({&sample, 1}, 1, 0.01, objective).fault, "");
        if (rejected > 0) {  // The least sharing is what takes the most memory.
          std::vector<int32_t> ids(sample.input_ids.begin(), sample.input_ids.end());
          std::copy_n(ids.begin(), 11, ids.begin() + rejected);
          std::vector<int32_t> labels = ids;
          std::fill_n(labels.begin() + rejected, 11, kNo);
          const Sample sharing{ids, labels, rejected};
          EXPECT_EQ(trainer.step({&sharing, 1}, 2, 0.01, objective).fault, "");
        }
        // The plan may hold one more block, for the sums that search for a fault.
        EXPECT_LE(trainer.device().arena().peak(), plan.arena_bytes());
        EXPECT_GE(trainer.device().arena().peak(), plan.arena_bytes() - kAlignment);
      }
    }
  }
}

TEST_P(Preference, AStepThatIsNotFiniteChangesNothingAndNamesTheOp) {
  SmallTrainer trainer(*backend, plain_model());
  trainer.fill(trainer.parameter({1, paths::kUp}, Role::LoraB), NAN);
  const std::vector<float> before = trainer.values();
  const Preferences data(Method::Dpo);
  EXPECT_NE(trainer.step(data.samples, 1, 0.1, data.objective()).fault.find("MLP of layer 1"), std::string::npos);
  EXPECT_TRUE(have_same_bits(trainer.values(), before));
}

BURNISH_TEST_ON_HOST(Preference);

}  // namespace
}  // namespace burnish
