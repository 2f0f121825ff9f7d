#pragma once

#include <vector>

#include "generate/continuation.h"
#include "session/prompt_rows.h"

namespace burnish {

/// Answers the evaluation rows during training, as `predict` would, and measures the answers. It changes no bit of the
/// run, and takes turns with its activations in the same memory.
class AnswerEvaluation {
 public:
  /// Refuses a run whose `metric_for_best_model` would not be among the metrics. The model must outlive it.
  /// `prompts` are those of an online run.
  AnswerEvaluation(const RunConfig& config, RunModel& model, const Dataset& samples, const PromptRows* prompts,
                   const Prompting& prompting, Observer& observer);

  /// Makes room in the plan, without changing its steps. `context` is for a caller's own generation beside this.
  void add_to(SessionPlan& plan, int64_t context);

  std::vector<Metric> measure(Executor& executor) const;

 private:
  const Tokenizer& tokenizer_;
  std::vector<int32_t> stop_tokens_;
  AnswerOptions options_;
  int64_t most_positions_;
  RowQuestions questions_;
  GenerationSizes sizes_;
};

}  // namespace burnish
