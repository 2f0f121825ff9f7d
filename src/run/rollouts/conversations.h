#pragma once

#include <span>
#include <vector>

#include "generate/generator.h"
#include "generate/tool_calls.h"
#include "results/prompting/prompting.h"
#include "run/rollouts/rollout.h"

namespace burnish {

/// Has the model complete prompts, in several turns if it calls tools. Ids are appended and never tokenised again, and
/// the results of tools are not trained.
class Conversations {
 public:
  /// All must outlive this. Refuses tools whose results the template has no place for.
  Conversations(const RunConfig& config, RunModel& model, const Prompting& prompting, PromptRows& rows);

  /// Throws a FunctionError if a tool hangs. What one raises goes to the model.
  void complete(Generator& generator, std::span<Rollout> rollouts) const;

 private:
  struct Caller {
    Rollout* rollout;
    std::vector<ToolCall> calls;
  };

  /// Adds the message of the turn that starts at `first`, and returns its calls.
  std::vector<ToolCall> read_turn(Rollout& rollout, int64_t first) const;
  /// Returns those that have room for their results, and so go on.
  std::vector<Rollout*> answer(std::span<const Caller> callers) const;
  /// From the end of a turn with these results' calls to the start of the next.
  std::vector<int32_t> tokens_of(const Json::Array& results) const;
  int64_t room_of(const Rollout& rollout) const;

  const GrpoOptions& options_;
  const Tokenizer& tokenizer_;
  const Prompting& prompting_;
  PromptRows& rows_;
  std::vector<int32_t> stop_tokens_;
  std::vector<std::string> tool_names_;  ///< As the model knows them.
};

}  // namespace burnish
