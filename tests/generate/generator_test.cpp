#include "generate/generator.h"

#include <cmath>

#include "core/error.h"
#include "core/random.h"
#include "nn/small_towers.h"
#include "ops/forwarding_backend.h"
#include "train/planner.h"

namespace burnish {
namespace {

using Ids = std::vector<int32_t>;

constexpr int64_t kLongest = 60;
constexpr int64_t kLargestImage = 12;
constexpr GenerationSizes kRoomy{.longest = kLongest, .texts = 8, .pages = 32, .pass_tokens = 300};
constexpr GenerationSizes kTight{.longest = kLongest, .texts = 3, .pages = 6, .pass_tokens = 13};

/// Looks like a GPU, so that the generator runs ahead of it, pads its steps and has them recorded. As there, a
/// recording replays the very ops that it first saw.
class QueuedBackend final : public ForwardingBackend {
 public:
  using ForwardingBackend::ForwardingBackend;

  DeviceInfo info() const override { return {.name = "queued", .total_memory = 1}; }
  void run(const Op& op, std::span<std::byte> workspace) override {
    if (recording_ == nullptr) return inner().run(op, workspace);
    recording_->emplace_back(op, workspace);
  }
  std::function<void()> record(std::function<void()> work) override {
    Calls calls;
    recording_ = &calls;
    work();
    recording_ = nullptr;
    return [this, calls] {
      ++replays;
      for (const auto& [op, workspace] : calls) inner().run(op, workspace);
    };
  }

  int replays = 0;

 private:
  using Calls = std::vector<std::pair<Op, std::span<std::byte>>>;
  Calls* recording_ = nullptr;
};

Plan plan_with(const GenerationSizes& sizes) {
  return {.longest_sample = kLongest,
          .pass_tokens = kLongest,
          .head_rows = 1,
          .generation = sizes,
          .largest_image = kLargestImage};
}

/// The first `common` tokens are those of any other prompt.
Ids prompt_of(uint64_t key, int length, int common = 0) {
  Ids ids;
  for (int i = 0; i < length; ++i) ids.push_back(static_cast<int32_t>(random_bits(i < common ? 0 : key + 1, i) % 10));
  return ids;
}

std::vector<std::vector<Generator::Token>> finish(Generator& generator,
                                                  const std::vector<Generator::Request>& requests) {
  std::vector<std::vector<Generator::Token>> answers(requests.size());
  const Generator::Id first = generator.add(requests[0]);
  for (size_t i = 1; i < requests.size(); ++i) generator.add(requests[i]);
  while (generator.unfinished() > 0) {
    for (const Generator::Token& token : generator.step()) answers.at(token.text - first).push_back(token);
  }
  return answers;
}

Ids ids_of(const std::vector<Generator::Token>& tokens) {
  Ids ids(tokens.size());
  std::ranges::transform(tokens, ids.begin(), &Generator::Token::id);
  return ids;
}

/// Each token's log-probability is that of a whole forward pass over the text before it.
void expect_model_agrees(Trainer& trainer, const Generator::Request& request,
                         const std::vector<Generator::Token>& answer) {
  Ids text = request.prompt;
  for (const Generator::Token& token : answer) {
    const std::vector<float> logits = trainer.logits(text, 1, request.images.view());
    double sum = 0;
    for (const float logit : logits) sum += std::exp(logit);
    ASSERT_NEAR(token.log_prob, logits[token.id] - std::log(sum), 1e-4) << "after " << text.size();
    text.push_back(token.id);
  }
  const bool is_stopped = std::ranges::count(request.stop_tokens, text.back()) > 0;
  EXPECT_TRUE(is_stopped ||
              std::ssize(text) == std::min(kLongest, std::ssize(request.prompt) + request.max_new_tokens));
  EXPECT_TRUE(answer.back().ending);
}

ModelSpec long_rope_model() {
  ModelSpec model = plain_model();
  RopeSpec& rope = model.decoder.ropes.front();
  rope.longest_short = 37;
  rope.long_frequencies = std::vector<float>(rope.inverse_frequencies.size(), 0.1F);
  return model;
}

/// The tight sizes cut prompts into pieces, make texts wait for a slot, and take pages back from running ones.
void expect_same_answers_in_any_room(const std::vector<ModelSpec>& models,
                                     const std::vector<Generator::Request>& requests) {
  const auto cpu = make_backend("cpu", 1);
  QueuedBackend queued(*cpu);
  for (const ModelSpec& model : models) {
    std::vector<Ids> first;
    for (const auto& [backend, sizes] : {std::pair<Backend*, GenerationSizes>{cpu.get(), kRoomy},
                                         {cpu.get(), kTight},
                                         {&queued, kRoomy},
                                         {&queued, kTight}}) {
      SmallTrainer trainer(*backend, model, plan_with(sizes), {.trains = false}, 1);
      const auto answers = [&] {
        const Arena::Scope scope(trainer.device().arena());
        Generator generator(trainer);
        return finish(generator, requests);
      }();
      for (size_t i = 0; i < requests.size(); ++i) {
        if (first.size() == i) first.push_back(ids_of(answers[i]));
        EXPECT_EQ(ids_of(answers[i]), first[i]) << i;
        expect_model_agrees(trainer, requests[i], answers[i]);
      }
    }
  }
  EXPECT_GT(queued.replays, 20 * std::ssize(models));
}

TEST(Generator, AnAnswerDependsOnNeitherItsBatchNorTheRoom) {
  std::vector<Generator::Request> requests;
  for (const auto& [length, common, count] : std::vector<std::array<int, 3>>{
           {30, 20, 22}, {31, 20, 19}, {33, 33, 5}, {33, 33, 6}, {1, 0, 20}, {16, 0, 3}, {55, 33, 9}, {32, 32, 1}}) {
    requests.push_back({prompt_of(requests.size(), length, common), count, {}, {.temperature = 1}, requests.size()});
  }
  requests.push_back({prompt_of(9, 7), 40, {1, 2, 3}, {.temperature = 1}, 9});
  expect_same_answers_in_any_room(
      {elaborate_model(), long_rope_model(), expert_model(), hybrid_model(), sharing_model()}, requests);
}

/// All such prompts have the same tokens. Each image has a key and a position.
Generator::Request about(const ModelSpec& model, const std::vector<std::pair<uint64_t, int64_t>>& images, int length,
                         int count = 1) {
  Generator::Request request{prompt_of(0, length), count, {}, {.temperature = 1}, 0, images_for(model, {})};
  for (const auto& [key, first] : images) request.images.all.push_back(noise_at(first, {3, 4}, key));
  return request;
}

// Images lie at the start and the end, across a page's end, and side by side.
TEST(Generator, ImagesAreTakenWholeAndToldApart) {
  ModelSpec recurrent = hybrid_model();
  recurrent.decoder.tower = siglip_like_model().decoder.tower;
  recurrent.decoder.tower.value().two_way = TowerSpec::TwoWay::NoLayers;
  for (const ModelSpec& model : {qwen_like_model(), siglip_like_model(), gemma4_like_model(), recurrent}) {
    expect_same_answers_in_any_room(
        {model},
        {about(model, {{1, 10}}, 40, 18), about(model, {{1, 10}}, 41, 17), about(model, {{2, 10}}, 40, 9),
         about(model, {}, 40, 3), about(model, {{1, 10}, {2, 22}}, 50, 9), about(model, {{1, 10}, {3, 22}}, 50, 5),
         about(model, {{1, 0}}, 12, 25), about(model, {{1, 10}}, 22, 6)});
  }
}

TEST(Generator, AStartIsSharedUpToTheFirstImageThatDiffers) {
  const auto backend = make_backend("cpu", 1);
  const ModelSpec model = siglip_like_model();
  SmallTrainer trainer(*backend, model, plan_with(kRoomy), {.trains = false}, 1);
  Generator generator(trainer);
  const auto cost = [&](const Generator::Request& request) {
    const int64_t before = generator.computed_tokens();
    finish(generator, {request});
    return generator.computed_tokens() - before;
  };
  EXPECT_EQ(cost(about(model, {{1, 2}, {2, 26}}, 50)), 50);
  EXPECT_EQ(cost(about(model, {{1, 2}, {2, 26}}, 50)), 50 - 48);
  EXPECT_EQ(cost(about(model, {{1, 2}, {2, 26}}, 40)), 40 - 16);  // The second page ends within an image.
  EXPECT_EQ(cost(about(model, {{1, 2}, {3, 26}}, 50)), 50 - 16);
  EXPECT_EQ(cost(about(model, {{3, 2}, {2, 26}}, 50)), 50);

  Generator::Request large = about(model, {{1, 2}}, 50);
  ++large.images.all[0].grid.rows;
  EXPECT_THROW(generator.add(large), InputError);
}

// Eight texts of 50 tokens need 32 pages, but with three in common, 11 and a spare one for each are enough.
TEST(Generator, ASharedPromptIsComputedAndStoredOnce) {
  const auto backend = make_backend("cpu", 1);
  for (const ModelSpec& model : {plain_model(), hybrid_model()}) {
    SmallTrainer trainer(*backend, model, plan_with({kLongest, 8, 18, 300}), {.trains = false}, 1);
    Generator generator(trainer);
    std::vector<Generator::Request> group(8, {prompt_of(0, 50), 5, {}, {.temperature = 2}});
    for (uint64_t key = 0; key < group.size(); ++key) group[key].key = key;
    for (const Generator::Request& request : group) generator.add(request);
    size_t most_at_once = 0;
    while (generator.unfinished() > 0) most_at_once = std::max(most_at_once, generator.step().size());
    EXPECT_EQ(most_at_once, 8);
    EXPECT_EQ(generator.computed_tokens(), 48 + 8 * (2 + 4));

    finish(generator, {{prompt_of(0, 53), 1}});  // A later text finds it too.
    EXPECT_EQ(generator.computed_tokens(), 48 + 8 * (2 + 4) + 5);
  }
}

TEST(Generator, ACancelledTextGivesItsRoomBack) {
  const auto cpu = make_backend("cpu", 1);
  QueuedBackend queued(*cpu);
  SmallTrainer trainer(queued, plain_model(), plan_with({kLongest, 1, 4, 13}), {.trains = false}, 1);
  Generator generator(trainer);
  const Generator::Request request{prompt_of(1, 40), 4};
  const Ids expected = ids_of(finish(generator, {request})[0]);
  for (int steps = 0; steps < 8; ++steps) {
    const Generator::Id running = generator.add({prompt_of(2 + steps, 45), 15});
    const Generator::Id waiting = generator.add({prompt_of(3, 5), 15});
    for (int step = 0; step < steps; ++step) generator.step();
    generator.cancel(running);
    generator.cancel(waiting);
    EXPECT_EQ(ids_of(finish(generator, {request})[0]), expected);
  }
  EXPECT_THROW(generator.add({prompt_of(1, kLongest)}), Error);
  EXPECT_THROW(generator.add({{1000}}), InputError);
}

TEST(Generator, ThePlanTakesAsMuchOfADemandAsFits) {
  const auto backend = make_backend("cpu", 1);
  const Workload workload{.longest_sample = 200, .trains = false, .generators = 1, .demand = {.texts = 64}};
  const Plan whole = choose_plan(*backend, hybrid_model(), workload, {.arena = int64_t{1} << 40});
  EXPECT_EQ(whole.generation.texts, 64);
  EXPECT_EQ(whole.generation.pages, 64 * 13);
  const int64_t limit = whole.arena_bytes() / 2;
  const Plan part = choose_plan(*backend, hybrid_model(), workload, {.arena = limit});
  EXPECT_TRUE(part.fits && part.arena_bytes() <= limit);
  EXPECT_TRUE(part.generation.texts > 8 && part.generation.texts < 64) << part.generation.texts;
}

}  // namespace
}  // namespace burnish
