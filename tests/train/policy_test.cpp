#include <cmath>

#include "nn/small_model.h"
#include "train/advantages.h"
#include "train/planner.h"
#include "train/policy_loss.h"
#include "train/policy_objective.h"
#include "train/reference_values.h"

namespace burnish {
namespace {

using Kind = PolicyOptions::Loss;

std::vector<double> advantages(const std::vector<Reward>& rewards, AdvantageOptions options = {}) {
  options.weights = {1};
  return advantages_of({&rewards, 1}, std::ssize(rewards), options);
}

template <typename T>
testing::AssertionResult are_near(const std::vector<T>& actual, const std::vector<double>& expected) {
  const auto is_near = [](double one, double other) { return std::abs(one - other) < 5e-5; };
  if (std::ranges::equal(actual, expected, is_near)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << testing::PrintToString(actual);
}

TEST(Advantages, HaveTheDeviationOfASample) {
  EXPECT_TRUE(are_near(advantages({1, 0, 0, 0}), {1.4997, -0.4999, -0.4999, -0.4999}));
}

TEST(Advantages, LeaveOutACompletionWithoutAReward) {
  EXPECT_TRUE(are_near(advantages({1, 0, std::nullopt}), {0.7070, -0.7070, 0}));
  EXPECT_EQ(advantages({std::nullopt, 3}), std::vector(2, 0.0));
}

TEST(Advantages, OfEqualRewardsAreExactlyZero) {
  using enum AdvantageOptions::Scaling;
  for (const double reward : {0.7, 100.1}) {
    for (const int count : {3, 7, 8}) {
      for (const AdvantageOptions& options :
           {AdvantageOptions{}, {.scaling = Batch}, {.scaling = None}, {.normalizes_each = true}}) {
        EXPECT_EQ(advantages(std::vector<Reward>(count, reward), options), std::vector(count, 0.0));
      }
    }
  }
}

/// Each token has the probability 0.3 now, and these ratios.
Completion completion_with(double advantage, const std::vector<double>& ratios) {
  Completion completion{.ids = {1}, .labels = {kMaskedLabel}, .advantage = advantage};
  for (const double ratio : ratios) {
    completion.ids.push_back(1);
    completion.labels.push_back(1);
    completion.old.push_back(static_cast<float>(std::log(0.3 / ratio)));
    completion.reference.push_back(std::log(0.15F));
  }
  return completion;
}

std::vector<Completion> test_vector() { return {completion_with(1, {1.5, 1}), completion_with(-1, {0.5, 1, 1.1})}; }

struct Outcome {
  double loss = 0;
  std::vector<float> slopes;  ///< By each log-probability.
};

Outcome outcome_of(PolicyOptions options, const std::vector<Completion>& completions = test_vector()) {
  options.longest_completion = 4;
  options.micro_batch_size = 2;
  PolicyLoss loss(options, completions);
  Outcome outcome;
  for (int64_t index = 0; index < std::ssize(completions); ++index) {
    const std::vector<float> now(completions[index].sample().trained_tokens(), std::log(0.3F));
    if (now.empty()) continue;
    for (const float weight : loss.add(index, {now, now})) outcome.slopes.push_back(-weight);
  }
  Ranks alone;
  outcome.loss = loss.result(alone).mean;
  return outcome;
}

TEST(PolicyLoss, HasTheValuesOfTrl) {
  const std::pair<PolicyOptions, double> cases[] = {{{.loss = Kind::Grpo}, -0.06667},
                                                    {{.loss = Kind::Bnpo}, 0.14},
                                                    {{.loss = Kind::Dapo}, 0.14},
                                                    {{.loss = Kind::DrGrpo}, 0.0875},
                                                    {{.loss = Kind::Cispo, .epsilon_high = 5}, -0.02408},
                                                    {{.loss = Kind::Sapo}, -0.23490},
                                                    {{.loss = Kind::Vespo}, -0.05383},
                                                    {{.loss = Kind::Grpo, .has_sequence_ratios = true}, -0.19034},
                                                    {{.loss = Kind::Luspo, .has_sequence_ratios = true}, 0.02898},
                                                    {{.beta = 0.1}, 0.15931}};
  for (const auto& [options, expected] : cases) EXPECT_NEAR(outcome_of(options).loss, expected, 1e-5);
  EXPECT_TRUE(are_near(outcome_of({}).slopes, {0, -0.2, 0, 0.2, 0.22}));
}

TEST(PolicyLoss, OfZeroHasAGradient) {
  const Outcome outcome = outcome_of({.loss = Kind::Grpo}, {completion_with(1, {1}), completion_with(-1, {1})});
  EXPECT_NEAR(outcome.loss, 0, 1e-6);
  EXPECT_TRUE(are_near(outcome.slopes, {-0.5, 0.5}));
}

TEST(PolicyLoss, DoesNotCountMaskedTokens) {
  std::vector<Completion> completions = test_vector();
  std::ranges::fill(completions[1].labels, kMaskedLabel);
  EXPECT_NEAR(outcome_of({}, completions).loss, -1.1, 1e-6);
}

// A sampler that is off by 0.012 in each of 100 tokens, or that has narrowed 0.5 to 0.625, changes no weight.
TEST(PolicyLoss, TakesNoRatioFromTheSampler) {
  for (const double error : {-0.012, std::log(0.625 / 0.5)}) {
    Completion completion = completion_with(1, std::vector(100, 1.0));
    completion.old.clear();
    completion.sampled.assign(100, static_cast<float>(std::log(0.3) + error));
    const Outcome outcome = outcome_of({}, {completion});
    EXPECT_NEAR(outcome.loss, -1, 1e-12);
    EXPECT_EQ(outcome.slopes, std::vector(100, -0.01F));
  }
}

/// Two groups of three, with answers of uneven lengths. The prompts start alike too.
std::vector<Completion> two_groups(int64_t prompt_length = 6) {
  const Rows prompts({prompt_length, prompt_length}, 1);
  const Rows answers({3, 1, 5, 2, 4, 2}, 2);
  std::vector<Completion> completions(6);
  for (size_t i = 0; i < completions.size(); ++i) {
    Completion& completion = completions[i];
    completion.ids.assign(prompts[i / 3].input_ids.begin(), prompts[i / 3].input_ids.end());
    completion.ids[0] = completion.ids[1] = 7;
    completion.labels.assign(prompt_length, kMaskedLabel);
    for (auto* tokens : {&completion.ids, &completion.labels})
      tokens->insert(tokens->end(), answers[i].input_ids.begin(), answers[i].input_ids.end());
    completion.advantage = 1;
  }
  return completions;
}

std::vector<ModelSpec> every_kind_of_model() {
  ModelSpec dora = plain_model();
  dora.dora = true;
  std::vector<ModelSpec> models = {elaborate_model(),
                                   dora,
                                   fully_trained(plain_model()),
                                   fully_trained(hybrid_model()),
                                   fully_trained(sharing_model()),
                                   expert_model()};
  for (ModelSpec& model : models) model.dropout = 0;
  return models;
}

/// A trainer whose plan is for an online run.
class OnlineTrainer : public Trainer {
 public:
  OnlineTrainer(Backend& backend, const ModelSpec& model, const Plan& sizes)
      : Trainer(backend, model, measure_plan(backend, model, {.preference = {.method = Method::Grpo}}, sizes), {}) {
    SmallTrainer random(backend, model);
    const std::span<const Parameter> own = decoder().parameters().all();
    for (size_t i = 0; i < own.size(); ++i)
      device().write(random.device().read(random.parameters().all()[i].value), own[i].value);
  }

  std::vector<float> gradients() { return device().read(decoder().parameters().gradients()); }
  Loss step_on(const std::vector<Completion>& completions, const PolicyOptions& options = {}) {
    return step(samples_of(completions), 1, 0, PolicyObjective(options, completions)).loss;
  }
};

using Policy = OnHost;

// With every advantage 1 and every ratio 1, the gradient is that of the next-token loss, which shares nothing.
TEST(SharedPrompts, GiveTheGradientOfWholeSequences) {
  const auto backend = make_backend("cpu");
  const std::vector<Completion> completions = two_groups();
  for (const ModelSpec& model : every_kind_of_model()) {
    SmallTrainer whole(*backend, model);
    whole.step(samples_of(completions), 1, 0);
    const int64_t blocks = model.decoder.block_count();
    for (const Plan& plan : {kOnePass, Plan{11, 20, 3, blocks, 0, 4}}) {
      OnlineTrainer sharing(*backend, model, plan);
      EXPECT_NEAR(sharing.step_on(completions).mean, -1, 1e-12);
      EXPECT_LT(relative_distance(sharing.gradients(), whole.gradients()), 1e-5);
    }
  }
}

TEST_P(Policy, AGroupsPromptIsComputedOnce) {
  OnlineTrainer trainer(*backend, plain_model(), kOnePass);
  std::vector<int64_t> rows;
  trainer.device().watcher = [&](const Op& op) {
    if (const auto* glu = std::get_if<op::Glu>(&op)) rows.push_back(glu->output.rows);
  };
  std::vector<Completion> completions = two_groups();
  for (size_t i = 3; i < completions.size(); ++i) completions[i].ids[2] = (completions[0].ids[2] + 1) % 10;
  trainer.step_on(completions);
  // The first two tokens once, the next three for each group, and the prompt's last with each answer.
  EXPECT_EQ(rows, std::vector<int64_t>(2, 2 + 2 * 3 + 6 + 17));
}

TEST_P(Policy, ACompletionWithoutAnAdvantageStillCounts) {
  std::vector<Completion> completions = two_groups();
  OnlineTrainer trainer(*backend, plain_model(), kOnePass);
  const double entropy = trainer.step_on(completions).metrics.at(0).value;
  for (size_t i = 3; i < completions.size(); ++i) completions[i].advantage = 1e-30;
  trainer.step_on(completions);
  const std::vector<float> expected = trainer.gradients();
  for (size_t i = 3; i < completions.size(); ++i) completions[i].advantage = 0;
  const Loss loss = trainer.step_on(completions);
  EXPECT_NEAR(loss.mean, -9.0 / 17, 1e-12);
  EXPECT_NEAR(loss.metrics.at(0).value, entropy, 1e-6);
  EXPECT_LT(relative_distance(trainer.gradients(), expected), 1e-5);

  for (Completion& completion : completions) completion.advantage = 0;
  trainer.step_on(completions);
  EXPECT_EQ(trainer.gradients(), std::vector<float>(expected.size()));
}

TEST_P(Policy, TheTemperatureDividesTheLogits) {
  OnlineTrainer trainer(*backend, plain_model(), kOnePass);
  const Completion completion{.ids = {3, 4, 5}, .labels = {kMaskedLabel, kMaskedLabel, 5}};
  const std::vector<float> logits = trainer.logits(std::span(completion.ids).first(2));
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit / 0.5);
  EXPECT_NEAR(score_targets(trainer, samples_of({&completion, 1}), 0.5)[0][0], logits[5] / 0.5 - std::log(sum), 1e-5);
}

TEST_P(Policy, EveryDegreeOfSharingStaysWithinThePlan) {  // The arena throws if it does not.
  for (const ModelSpec& model : {elaborate_model(), fully_trained(plain_model())}) {
    OnlineTrainer trainer(*backend, model, {16, 32, 31});
    const Rows random({16}, 1);
    for (size_t prompt = 1; prompt < 16; ++prompt) {
      Completion completion{.ids = {random[0].input_ids.begin(), random[0].input_ids.end()}, .advantage = 1};
      completion.labels = completion.ids;
      std::fill_n(completion.labels.begin(), prompt, kMaskedLabel);
      EXPECT_NEAR(trainer.step_on({completion, completion}).mean, -1, 1e-12);
    }
  }
}

TEST_P(Policy, ReferenceValuesAreLentAndTakenBack) {
  const std::vector<Completion> completions = two_groups();
  const std::vector<Sample> samples = samples_of(completions);
  OnlineTrainer trainer(*backend, fully_trained(plain_model()), kOnePass);
  ReferenceValues reference(trainer);
  const auto scores = [&] { return score_targets(trainer, samples, 1); };
  trainer.prepare();
  const auto at_start = scores();
  trainer.step(samples, 1, 0.1, PolicyObjective({}, completions));
  trainer.prepare();
  const auto trained = scores();
  EXPECT_NE(trained, at_start);
  reference.lend_to(trainer, [&] { EXPECT_EQ(scores(), at_start); });
  EXPECT_EQ(scores(), trained);
}

BURNISH_TEST_ON_HOST(Policy);

}  // namespace
}  // namespace burnish
