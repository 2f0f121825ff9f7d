#include "run/answer_evaluation.h"

#include <algorithm>

#include "core/error.h"
#include "generate/metrics.h"

namespace burnish {

AnswerEvaluation::AnswerEvaluation(const RunConfig& config, RunModel& model, const Dataset& samples,
                                   const PromptRows* prompts, const Prompting& prompting, Observer& observer)
    : tokenizer_(model.tokenizer().tokenizer()),
      stop_tokens_(prompting.stop_tokens(model.config())),
      options_{.max_new_tokens = config.eval_answer_tokens},
      most_positions_(model.config().max_positions) {
  const std::string& place = config.place_of("eval_answer_tokens");
  if (samples.empty())
    refuse("{}: `eval_answer_tokens` needs evaluation data; set `val_set_size` or `test_datasets`", place);
  if (config.ranks.sharding.ranks > 1)
    refuse("{}: `eval_answer_tokens` is for a run on one device; remove it, and `predict` afterwards", place);
  questions_ = questions_of(
      prompts != nullptr ? prompts->groups_of(samples) : rows_of_evaluation(samples, config, model, observer), config,
      model, prompting, most_positions_);
  const std::vector<Metric> known =
      measure_answers(std::vector<std::string>(questions_.prompts.size()), questions_.references);
  if (known.empty()) refuse("{}: no evaluation row has an answer to compare with; remove `eval_answer_tokens`", place);
  if (const std::string& best = config.saving.best_metric;
      !best.empty() && best != "reward" && std::ranges::count(known, best, &Metric::name) == 0) {
    refuse("{}: `{}` does not apply to the answers of the evaluation data; choose `exact_match`",
           config.place_of("metric_for_best_model"), best);
  }
}

void AnswerEvaluation::add_to(SessionPlan& plan, int64_t context) {
  const GenerationDemand demand = demand_of(questions_.prompts, options_.max_new_tokens,
                                            best_texts_at_once(plan.compute.info), most_positions_, questions_.images);
  const SessionPlan without = plan;
  plan.add_generator(std::max(demand.longest, context));
  if (plan.context() < demand.longest) (plan = without).add_generator(demand.longest);
  if (plan.context() < demand.longest) {
    refuse(
        "the memory has no room for a prompt and an answer of {} tokens; lower `eval_answer_tokens`, or raise "
        "`memory_limit`",
        demand.longest);
  }
  sizes_ = plan.sizes_for(demand);
}

std::vector<Metric> AnswerEvaluation::measure(Executor& executor) const {
  const Arena::Scope scope(executor.device().arena());
  Generator generator(executor, false, sizes_);
  std::vector<std::string> replies(questions_.prompts.size());
  answer_all(
      generator, questions_.prompts, {tokenizer_, stop_tokens_, options_}, 0,
      [&](size_t index, std::string_view /*text*/, const Continuation& answer) {
        if (answer.has_ended()) replies[index] = answer.text().reply_to(questions_.prompts[index]);
        return true;
      },
      questions_.images);
  return measure_answers(replies, questions_.references);
}

}  // namespace burnish
