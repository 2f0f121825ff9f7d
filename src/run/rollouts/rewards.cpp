#include "run/rollouts/rewards.h"

#include <algorithm>
#include <map>

#include "core/error.h"
#include "data/conversation.h"
#include "run/stopwatch.h"

namespace burnish {
namespace {

constexpr size_t kMostLoggedNames = 100;

}  // namespace

Json prompt_of(const Rollout& rollout, const Tokenizer& tokenizer) {
  const JsonField prompt = JsonField(rollout.row->row.columns, rollout.row->row.origin.text())["prompt"];
  if (!prompt) return tokenizer.decode(rollout.prompt());
  return rollout.row->is_chat && holds_messages(prompt) ? unquoted_messages(prompt) : prompt.json();
}

Rewards::Rewards(const RunConfig& config, const Tokenizer& tokenizer, PromptRows& rows, const Dataset& prompts,
                 Observer& observer)
    : options_(config.grpo.rewards), tokenizer_(tokenizer), functions_(rows.functions()) {
  for (const RewardOptions& reward : options_) {
    const std::string& place = config.settings.find("trl")->find("reward_funcs")->place;
    const std::string name = reward.name.substr(reward.name.rfind('.') + 1);
    names_.push_back(std::ranges::count(names_, name) == 0 ? name : fmt::format("{} ({})", name, names_.size() + 1));
    std::optional<BuiltInReward>& built_in = built_in_.emplace_back();
    if (!reward.is_built_in()) {
      functions_.load(reward.name, place);
      continue;
    }
    built_in.emplace(reward, config.grpo.policy.longest_completion);
    int64_t left_out = 0;
    for (int64_t index = 0; index < prompts.size(); ++index)
      left_out += built_in->applies_to(rows.row_of(prompts, index)) ? 0 : 1;
    const std::string_view wanted = name == "number_match" ? "a single number" : "an answer";
    if (left_out == 0) continue;
    if (left_out < prompts.size()) {
      observer.on_notice(
          fmt::format("`{}` does not judge {} of the {} rows, which lack {}", name, left_out, prompts.size(), wanted));
      continue;
    }
    refuse(
        "{}: `{}` finds {} to compare with in no row; name its column, as in `reward_options: {{{}: {{column: x}}}}`",
        place, name, wanted, name);
  }
}

Json Rewards::arguments_of(std::span<const Rollout> rollouts) const {
  std::map<std::string, Json::Array> lists;
  const auto put = [&](const std::string& name, size_t index, Json value) {
    lists.try_emplace(name, rollouts.size()).first->second[index] = std::move(value);
  };
  for (size_t i = 0; i < rollouts.size(); ++i) {
    const Rollout& rollout = rollouts[i];
    for (const auto& [name, cell] : *rollout.row->row.columns.get_if<Json::Object>()) {
      if (name != "prompt") put(name, i, cell);
    }
    const std::span<const int32_t> ids = rollout.continuation();
    put("prompts", i, prompt_of(rollout, tokenizer_));
    put("completions", i, rollout.row->is_chat ? Json(rollout.messages) : Json(tokenizer_.decode(ids, true)));
    put("completion_ids", i, Json::Array(ids.begin(), ids.end()));
  }
  Json::Object arguments;
  for (auto& [name, list] : lists) arguments.emplace_back(name, std::move(list));
  return arguments;
}

Json Rewards::call(const std::string& name, std::span<const Rollout> rollouts, const Json& state) const {
  Json request = Json::Object{{"state", state}};
  request.set("arguments", arguments_of(rollouts));
  if (const auto first = rollouts.front().episode) request.set("first_episode", *first);
  return functions_.call("reward", {&name, 1}, std::move(request));
}

/// A function gets a whole batch, so only asking it again, a row at a time, shows which row it fails on.
std::optional<std::string> Rewards::failure_of_a_row(const std::string& name, std::span<const Rollout> rollouts,
                                                     const Json& state) const {
  const double seconds = std::max(functions_.seconds(), 60.0);  // Python may have to start and import again.
  for (const Stopwatch search; !rollouts.empty() && search.seconds() < seconds;) {
    const PromptRow* row = rollouts.front().row;
    const auto end = std::ranges::find_if(rollouts, [&](const Rollout& one) { return one.row != row; });
    const Json json = call(name, {rollouts.begin(), end}, state);
    const JsonField reply(json, name);
    if (reply["cut_short"]) break;
    if (reply["problem"])
      return fmt::format("{}: the reward `{}` {}", row->row.origin.text(), name, reply["problem"].string());
    rollouts = {end, rollouts.end()};
  }
  return std::nullopt;
}

FunctionError Rewards::error_of(const std::string& name, std::span<const Rollout> rollouts, const Json& state,
                                const std::string& problem) const {
  const bool has_one_row = rollouts.front().row == rollouts.back().row;
  FunctionError error(
      Diagnostic{.place = rollouts.front().row->row.origin.text(),
                 .problem = fmt::format("{}the reward `{}` {}",
                                        has_one_row ? "" : "on the batch that starts with this row, ", name, problem)});
  if (has_one_row) return error;
  error.investigate = [this, name, state, batch = std::vector(rollouts.begin(), rollouts.end()),
                       rough = std::string(error.what())] {
    return failure_of_a_row(name, batch, state).value_or(rough);
  };
  return error;
}

std::vector<Metric> Rewards::score(std::span<Rollout> rollouts, const Json& state) const {
  std::vector<Metric> logged;
  for (size_t function = 0; function < options_.size(); ++function) {
    if (const auto& built_in = built_in_[function]) {
      for (Rollout& rollout : rollouts) rollout.rewards.push_back((*built_in)(rollout));
      continue;
    }
    const std::string& name = options_[function].name;
    const Json json = call(name, rollouts, state);
    const JsonField reply(json, name);
    if (reply["problem"]) throw error_of(name, rollouts, state, reply["problem"].string());
    const std::vector<JsonField> rewards = reply["rewards"].items();
    if (rewards.size() != rollouts.size()) reply["rewards"].reject("must have one for each completion");
    for (size_t i = 0; i < rollouts.size(); ++i)
      rollouts[i].rewards.push_back(rewards[i] ? Reward(rewards[i].number()) : std::nullopt);
    if (!reply["means"]) continue;
    for (const auto& [metric, mean] : reply["means"].members()) {
      if (logged.size() < kMostLoggedNames) logged.push_back({std::string(metric), mean.number()});
    }
    for (const auto& [column, list] : reply["extras"].members()) {
      const std::vector<JsonField> cells = list.items();
      for (size_t i = 0; i < std::min(cells.size(), rollouts.size()); ++i)
        rollouts[i].extras += fmt::format(", {} {}", column, cells[i].string());
    }
  }
  return logged;
}

}  // namespace burnish
