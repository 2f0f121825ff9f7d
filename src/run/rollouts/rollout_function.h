#pragma once

#include <span>
#include <vector>

#include "generate/generator.h"
#include "results/prompting/prompting.h"
#include "run/rollouts/rollout.h"

namespace burnish {

/// The run's `rollout_func`, which plays each episode in Python and returns its tokens. Whenever it wants the model to
/// write, its reply asks for that, and the next request brings what was sampled.
class RolloutFunction {
 public:
  /// All must outlive this. Refuses a function that cannot be imported.
  RolloutFunction(const RunConfig& config, RunModel& model, const Prompting& prompting, PromptRows& rows,
                  int64_t longest_prompt, Observer& observer);

  /// Replaces each rollout's prompt and completion. The function sees `state` as the trainer's. Throws a FunctionError
  /// if it raises, hangs, or returns something else than an episode for each prompt.
  void complete(Generator& generator, std::span<Rollout> rollouts, const Json& state);

 private:
  Json ask(std::string_view kind, Json request) const;
  /// The reply that has the episodes or a problem.
  Json play(Generator& generator, std::span<const Rollout> rollouts, const Json& state) const;
  std::vector<int32_t> tokens_of_prompt(const JsonField& prompt) const;
  Json sample(Generator& generator, const JsonField& wanted, uint64_t key) const;
  void adopt(const JsonField& episode, Rollout& rollout);

  const GrpoOptions& options_;
  const TokenizerFiles& files_;
  const Prompting& prompting_;
  UserFunctions& functions_;
  Observer& observer_;
  std::vector<int32_t> stop_tokens_;
  int64_t vocabulary_;
  int64_t longest_;  ///< Of a prompt with its completion.
  bool has_cut_ = false;
};

}  // namespace burnish
