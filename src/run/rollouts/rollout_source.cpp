#include "run/rollouts/rollout_source.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/error.h"
#include "io/notices.h"
#include "platform/files.h"
#include "run/rollouts/rollout_json.h"
#include "run/rollouts/rollout_metrics.h"
#include "run/rollouts/sampling.h"
#include "train/policy_objective.h"

namespace burnish {
namespace {

BatchOptions with_size(BatchOptions batch, int64_t prompts) {
  batch.micro_batch_size = prompts;
  batch.gradient_accumulation_steps = 1;
  return batch;
}

/// Every evaluation has the same draws, so that only the weights make a difference.
constexpr uint64_t kEvaluationDraws = ~uint64_t{0} - 1;

/// LongRoPE turns all of a longer sample with other frequencies than those that its first tokens were drawn with.
void refuse_change_of_rope(const RolloutSource::Inputs& inputs, const Dataset& prompts) {
  const int64_t completion = inputs.config.grpo.policy.longest_completion;
  const int64_t longest = inputs.batch.sequence_len + completion;
  for (const auto& rope : inputs.model.config().decoder.ropes) {
    if (rope.long_frequencies.empty()) continue;
    if (!inputs.config.grpo.rollout_function.empty() && longest > rope.longest_short) {
      refuse(
          "{}: an episode may pass {} tokens, where this model's RoPE changes; keep `sequence_len` and "
          "`trl.max_completion_length` within that together",
          inputs.config.place_of("trl"), rope.longest_short);
    }
    for (int64_t index = 0; index < prompts.size(); ++index) {
      const int64_t length = prompts[index].length();
      if (length > rope.longest_short || length + completion <= rope.longest_short) continue;
      refuse(
          "{}: the prompt has {} tokens, so a completion may pass {}, where this model's RoPE changes, and would be "
          "trained with another than it was drawn with; keep `sequence_len` and `trl.max_completion_length` within "
          "that together",
          prompts.origin(index).text(), length, rope.longest_short);
    }
  }
}

/// A function's prompts are tokens alone, and a teacher has its own way to turn an image into tokens.
void refuse_images_if_unseen(const RolloutSource::Inputs& inputs) {
  const GrpoOptions& options = inputs.config.grpo;
  if (inputs.data.train.largest_image() == 0 && inputs.data.validation.largest_image() == 0) return;
  if (options.rollout_function.empty() && options.teacher.empty()) return;
  refuse("{}: `trl.{}` works only on text, but the prompts have images; remove one or the other",
         inputs.config.place_of("trl"), options.teacher.empty() ? "rollout_func" : "teacher_model");
}

/// If `work` fails on one rank, it throws on all, so that all save and then stop.
void fail_together(Ranks& ranks, const std::function<void()>& work) {
  if (ranks.is_alone()) return work();
  const auto first_of = [&ranks](const std::string& own) {
    for (std::string& text : ranks.exchange(own)) {
      if (!text.empty()) return std::move(text);
    }
    return std::string();
  };
  std::optional<FunctionError> own;
  std::string divergence;
  try {
    work();
  } catch (const FunctionError& error) {
    own = error;
  } catch (const Error& error) {
    if (error.diagnostic().code != ErrorCode::Diverged) throw;
    divergence = error.what();
  }
  if (const std::string found = first_of(divergence); !found.empty()) fail({ErrorCode::Diverged}, "{}", found);
  const std::string found = first_of(own ? own->what() : "");
  if (found.empty()) return;
  FunctionError error(found);
  error.investigate = [first_of, own] { return first_of(own ? own->exact_message() : ""); };
  throw FunctionError(std::move(error));
}

}  // namespace

RolloutSource::RolloutSource(const Inputs& inputs)
    : inputs_(inputs),
      options_(inputs.config.grpo),
      counts_(options_, inputs.batch),
      order_(inputs.data.train.lengths(), with_size(inputs.batch, prompts_in_batch())),
      conversations_(inputs.config, inputs.model, inputs.prompting, inputs.rows),
      rewards_(inputs.config, inputs.model.tokenizer().tokenizer(), inputs.rows, inputs.data.train, inputs.observer) {
  refuse_change_of_rope(inputs, inputs.data.train);
  refuse_images_if_unseen(inputs);
  if (!options_.rollout_function.empty())
    function_.emplace(inputs.config, inputs.model, inputs.prompting, inputs.rows, inputs.batch.sequence_len,
                      inputs.observer);
  if (!options_.teacher.empty()) teacher_.emplace(inputs.config, inputs.model, inputs.observer);
}

int64_t RolloutSource::longest_sample() const {
  int64_t longest = function_ ? inputs_.batch.sequence_len : 0;  // It makes prompts of its own.
  for (const Dataset* prompts : {&inputs_.data.train, &inputs_.data.validation}) {
    if (!prompts->empty()) longest = std::max(longest, std::ranges::max(prompts->lengths()));
  }
  return longest;
}

void RolloutSource::complete_needs(const Compute& compute, Needs& needs) {
  if (teacher_) teacher_->plan_beside(compute, needs, notices_to(inputs_.observer));
}

DataExtent RolloutSource::extent(double epochs) const {
  const StepPlanner& batches = order_.planner();
  return {.steps_per_epoch = batches.steps_per_epoch() * steps_in_batch(),
          .total_steps = std::min(batches.total_steps(epochs), int64_t{1} << 32) * steps_in_batch(),
          .has_evaluation_data = !inputs_.data.validation.empty()};
}

void RolloutSource::add_identity(Json& run) {
  const auto add = [&](std::string_view part, std::string_view name, const std::string& hash) {
    Json members = *run.find(part);
    members.set(name, hash);
    run.set(part, std::move(members));
  };
  add("data", "columns", inputs_.rows.hash());
  if (teacher_) add("settings", "teacher_model", teacher_->fingerprint());
}

void RolloutSource::start(Trainer& trainer, const Plan& plan, const Timetable& timetable, bool keeps_reference) {
  sizes_ = plan.generation;
  timetable_ = timetable;
  if (keeps_reference) reference_.emplace(trainer);
  if (teacher_) teacher_->executor();
}

std::vector<int64_t> RolloutSource::prompts_of(int64_t batch) {
  std::vector<int64_t> indices = order_.samples_of(batch);
  const StepSamples& first = order_.samples_of(batch - batch % order_.planner().steps_per_epoch());
  for (size_t i = 0; std::ssize(indices) < prompts_in_batch(); ++i) indices.push_back(first[i % first.size()]);
  return indices;
}

std::vector<Metric> RolloutSource::roll_out_own(Trainer& trainer, std::span<Rollout> rollouts, int64_t step) {
  const double epoch = static_cast<double>(step) / static_cast<double>(extent(1).steps_per_epoch);
  const Json state = Json::Object{{"global_step", step}, {"max_steps", timetable_.total_steps}, {"epoch", epoch}};
  {
    const Arena::Scope scope(trainer.device().arena());
    Generator generator(trainer, false, sizes_);
    if (function_) {
      function_->complete(generator, rollouts, state);
    } else {
      conversations_.complete(generator, rollouts);
    }
  }
  std::vector<Metric> logged;
  while (!rollouts.empty()) {  // An evaluation may be larger than a batch. A row's completions go together.
    size_t count = std::min<size_t>(rollouts.size(), counts_.in_batch);
    while (count < rollouts.size() && rollouts[count].row == rollouts[count - 1].row) ++count;
    std::ranges::move(rewards_.score(rollouts.first(count), state), std::back_inserter(logged));
    rollouts = rollouts.subspan(count);
  }
  return logged;
}

RolloutSource::Scored RolloutSource::roll_out(Trainer& trainer, const Order& order) {
  std::vector<Rollout> rollouts;
  for (const int64_t index : order.indices) {
    const std::span<const int32_t> prompt = order.prompts[index].input_ids;
    for (int64_t copy = 0; copy < order.copies; ++copy) {
      rollouts.push_back({.row = &inputs_.rows.row_of(order.prompts, index),
                          .key = random_bits(order.key, rollouts.size()),
                          .prompt_length = std::ssize(prompt),
                          .completion = completion_of(prompt)});
      rollouts.back().completion.images = order.prompts[index].images;
    }
  }
  Ranks& ranks = trainer.ranks();
  std::vector<Metric> logged;
  fail_together(ranks, [&] { logged = roll_out_own(trainer, own_part(rollouts, ranks), order.step); });
  share_rollouts(ranks, rollouts, logged);

  if (!options_.rewards.empty()) {
    const std::vector<double> advantages =
        advantages_of(rewards_by_function(rollouts), order.copies, options_.advantages);
    for (size_t i = 0; i < rollouts.size(); ++i) rollouts[i].completion.advantage = advantages[i];
  }
  std::vector<Metric> metrics = metrics_of(rollouts, order.copies, options_, rewards_.names(), logged);
  return {std::move(rollouts), std::move(metrics)};
}

std::vector<Completion> RolloutSource::completions_of(Trainer& trainer, std::vector<Rollout> rollouts,
                                                      bool outlasts_weights) {
  std::vector<Completion> completions;
  for (Rollout& rollout : rollouts) {
    Completion& completion = completions.emplace_back(std::move(rollout.completion));
    if (!rollout.is_truncated || !options_.masks_truncated) continue;
    std::ranges::fill(completion.labels, kMaskedLabel);
    completion.sampled.clear();
  }
  const auto score = [&](Executor& model, std::vector<float> Completion::* member, bool adapters_off) {
    auto scores = score_targets(model, samples_of(completions), options_.policy.temperature, adapters_off);
    for (size_t i = 0; i < scores.size(); ++i) completions[i].*member = std::move(scores[i]);
  };
  if (outlasts_weights) score(trainer, &Completion::old, false);
  if (reference_) {
    reference_->lend_to(trainer, [&] { score(trainer, &Completion::reference, false); });
  } else if (options_.policy.beta > 0) {
    score(trainer, &Completion::reference, true);
  }
  if (teacher_) score(teacher_->executor(), &Completion::teacher, false);
  return completions;
}

void RolloutSource::watch_flat_groups(std::span<const Rollout> rollouts) {
  constexpr double kTellingGroups = 32;
  if (options_.rewards.empty() || teacher_ || has_warned_) return;
  const auto groups = static_cast<double>(prompts_in_batch());
  groups_ += groups;
  flat_groups_ += groups * share_of_flat_groups(rollouts, options_.group_size, options_.advantages);
  has_warned_ = groups_ >= kTellingGroups && 2 * flat_groups_ > groups_;
  if (!has_warned_) return;
  inputs_.observer.on_notice(
      fmt::format("in {:.0f} of the last {} groups all completions had the same reward, and those teach nothing. If "
                  "the task is too hard, give partial rewards or train on examples first",
                  flat_groups_, groups_));
}

std::vector<Metric> RolloutSource::renew_batch(Trainer& trainer, int64_t number) {
  const int64_t batch = (number - 1) / steps_in_batch();
  const std::vector<int64_t> indices = prompts_of(batch);
  Scored scored = roll_out(trainer, {inputs_.data.train, indices, options_.group_size,
                                     key_of_answer(inputs_.batch.seed, batch), number - 1});
  watch_flat_groups(scored.rollouts);
  const int64_t interval = timetable_.logging_steps;
  if ((number - 1 + steps_in_batch()) / interval > (number - 1) / interval || number == timetable_.total_steps) {
    for (int64_t i = 0; i < std::min(options_.shown_completions, std::ssize(scored.rollouts)); ++i)
      inputs_.observer.on_status(describe(scored.rollouts[i], rewards_.names(), inputs_.model.tokenizer().tokenizer()));
  }
  batch_ = completions_of(trainer, std::move(scored.rollouts), steps_in_batch() > 1);
  return std::move(scored.metrics);
}

StepSource::Step RolloutSource::take(Trainer& trainer, int64_t number, double learning_rate) {
  const int64_t taken = (number - 1) % steps_in_batch();
  const std::vector<Metric> metrics =
      taken == 0 || batch_.empty() ? renew_batch(trainer, number) : std::vector<Metric>();
  const int64_t first = taken * counts_.in_step % counts_.in_batch;
  const std::span completions = std::span(batch_).subspan(first, counts_.in_step);
  const int64_t prompt = prompts_of((number - 1) / steps_in_batch())[first / options_.group_size];
  Step step{.result = trainer.step(samples_of(completions), number, learning_rate,
                                   PolicyObjective(options_.policy, completions)),
            .first_row = inputs_.data.train.origin(prompt)};
  std::ranges::copy(metrics, std::back_inserter(step.result.loss.metrics));
  for (const Completion& completion : completions) step.tokens += std::ssize(completion.ids);
  return step;
}

Evaluation RolloutSource::evaluate(Trainer& trainer, int64_t step) {
  const Dataset& prompts = inputs_.data.validation.empty() ? inputs_.data.train : inputs_.data.validation;
  std::vector<int64_t> indices(prompts.size());
  std::iota(indices.begin(), indices.end(), 0);
  const int64_t copies = options_.eval_group_size > 0 ? options_.eval_group_size : options_.group_size;
  Scored scored =
      roll_out(trainer, {prompts, indices, copies, key_of_answer(inputs_.batch.seed, kEvaluationDraws), step});
  const std::vector<Completion> completions = completions_of(trainer, std::move(scored.rollouts), false);
  const Loss loss = trainer.evaluate(samples_of(completions), PolicyObjective(options_.policy, completions));
  std::ranges::copy(loss.metrics, std::back_inserter(scored.metrics));
  return {.loss = loss.mean, .tokens = loss.trained_tokens, .metrics = std::move(scored.metrics)};
}

void RolloutSource::add_state(FileSet& files, int64_t step) const {
  if (step % steps_in_batch() != 0 && !batch_.empty()) files.add(kCompletionsFile, to_json_lines(batch_));
}

// Another trainer's checkpoint has no such file, and its run goes on with a new batch.
void RolloutSource::restore(const std::filesystem::path& checkpoint, int64_t step) {
  const std::filesystem::path file = saved_file(checkpoint, kCompletionsFile);
  if (step % steps_in_batch() == 0 || !path_exists(file)) return;
  batch_ = read_completions(file);
  const auto lacks_reference = [&](const Completion& completion) {
    return options_.policy.beta > 0 && std::ssize(completion.reference) != completion.sample().trained_tokens();
  };
  if (std::ssize(batch_) != counts_.in_batch || std::ranges::any_of(batch_, lacks_reference))
    refuse("{}: is not a batch of this run; resume from another checkpoint", file.string());
  const std::vector<int64_t> prompts = prompts_of(step / steps_in_batch());
  for (size_t i = 0; i < batch_.size(); ++i)
    batch_[i].images = inputs_.data.train[prompts[i / options_.group_size]].images;
}

}  // namespace burnish
