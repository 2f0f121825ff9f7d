#include "run/rollouts/built_in_reward.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include <fmt/core.h>

#include "generate/metrics.h"

namespace burnish {
namespace {

/// The metric goes by the last number, and would pay 2 for a half. GSM8K's answer follows `####`.
bool ends_with_one_number(std::string_view answer) {
  static const auto one_number =
      tokenizer::Pattern::regex(R"((?:^|####)((?:[^\d\\^√π\n]|\\boxed|\\[$%])*+)\d+(?:,\d{3})*(?:\.\d+)?(?1)\s*\z)");
  std::vector<tokenizer::Range> matches;
  one_number.find_all(answer, matches);
  return !matches.empty();
}

}  // namespace

BuiltInReward::BuiltInReward(RewardOptions options, int64_t longest_completion)
    : options_(std::move(options)), longest_completion_(longest_completion) {
  if (!options_.pattern.empty()) pattern_ = tokenizer::Pattern::regex(options_.pattern);
}

std::optional<std::string> BuiltInReward::reference_of(const PromptRow& row) const {
  if (options_.name == "json_valid") return "{}";  // The metric applies where the reference is JSON.
  return options_.column.empty() ? row.reference : answer_column_of(row.row, options_.column);
}

Reward BuiltInReward::measure(const std::string& answer, const PromptRow& row) const {
  const std::optional<std::string> reference = reference_of(row);
  if (reference && options_.name == "number_match" && !ends_with_one_number(*reference)) return std::nullopt;
  const std::vector<Metric> metrics = measure_answers({&answer, 1}, {&reference, 1});
  const auto metric = std::ranges::find(metrics, options_.name, &Metric::name);
  return metric != metrics.end() ? Reward(metric->value) : std::nullopt;
}

bool BuiltInReward::applies_to(const PromptRow& row) const {
  return options_.name == "regex" || options_.name == "length" || measure("", row).has_value();
}

std::optional<std::string> BuiltInReward::answer_of(const std::string& reply, const PromptRow& row) const {
  if (!pattern_) return reply;
  std::vector<tokenizer::Range> matches;
  try {
    pattern_->find_all(reply, matches);
  } catch (const InputError&) {
    throw FunctionError(Diagnostic{
        .place = row.row.origin.text(),
        .problem = fmt::format("the pattern of the reward `{}` takes too many steps on a completion", options_.name)});
  }
  if (matches.empty()) return std::nullopt;
  return reply.substr(matches.back().begin, matches.back().end - matches.back().begin);
}

Reward BuiltInReward::operator()(const std::string& reply, const PromptRow& row) const {
  const std::optional<std::string> answer = answer_of(reply, row);
  return options_.name == "regex" ? Reward(answer ? 1 : 0) : measure(answer.value_or(""), row);
}

Reward BuiltInReward::operator()(const Rollout& rollout) const {
  if (options_.name != "length") return (*this)(rollout.reply, *rollout.row);
  return -static_cast<double>(std::abs(std::ssize(rollout.continuation()) - options_.target)) /
         static_cast<double>(longest_completion_);
}

}  // namespace burnish
