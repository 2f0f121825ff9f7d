#include "run/rollouts/rollout_function.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "generate/answer_options.h"
#include "generate/answer_text.h"
#include "run/rollouts/rewards.h"
#include "run/rollouts/sampling.h"

namespace burnish {
namespace {

std::vector<int32_t> tokens_in(const JsonField& list, int64_t vocabulary) {
  std::vector<int32_t> ids;
  for (const JsonField& id : list.items()) ids.push_back(static_cast<int32_t>(id.integer_in(0, vocabulary - 1)));
  return ids;
}

/// The run's own, with what the function has changed for one call.
AnswerOptions options_of_call(const JsonField& changes, const GrpoOptions& grpo) {
  const Sampling& own = grpo.sampling;
  AnswerOptions options{.max_new_tokens = changes["max_tokens"].integer_or(grpo.policy.longest_completion),
                        .sampling = {changes["temperature"].number_or(own.temperature),
                                     std::max<int64_t>(0, changes["top_k"].integer_or(own.top_k)),
                                     changes["top_p"].number_or(own.top_p), changes["min_p"].number_or(own.min_p),
                                     changes["repetition_penalty"].number_or(own.repetition_penalty)}};
  if (options.sampling.temperature == 0) options.sampling = {.repetition_penalty = options.sampling.repetition_penalty};
  if (options.max_new_tokens < 1) changes["max_tokens"].reject("must be at least 1");
  check_answer_options(options);
  return options;
}

/// The last stretch that the model wrote.
std::span<const int32_t> last_turn_of(const Completion& completion) {
  size_t end = completion.labels.size();
  while (end > 0 && completion.labels[end - 1] == kMaskedLabel) --end;
  size_t first = end;
  while (first > 0 && completion.labels[first - 1] != kMaskedLabel) --first;
  return std::span(completion.ids).subspan(first, end - first);
}

}  // namespace

RolloutFunction::RolloutFunction(const RunConfig& config, RunModel& model, const Prompting& prompting, PromptRows& rows,
                                 int64_t longest_prompt, Observer& observer)
    : options_(config.grpo),
      files_(model.tokenizer()),
      prompting_(prompting),
      functions_(rows.functions()),
      observer_(observer),
      stop_tokens_(prompting.stop_tokens(model.config())),
      vocabulary_(model.config().decoder.vocabulary),
      longest_(longest_prompt + options_.policy.longest_completion) {
  functions_.load(options_.rollout_function, config.settings.find("trl")->find("rollout_func")->place);
}

Json RolloutFunction::ask(std::string_view kind, Json request) const {
  return functions_.call(kind, {&options_.rollout_function, 1}, std::move(request));
}

std::vector<int32_t> RolloutFunction::tokens_of_prompt(const JsonField& prompt) const {
  if (prompt["ids"]) return tokens_in(prompt["ids"], vocabulary_);
  const JsonField chat = prompt["messages"];
  return files_.encode_start(chat ? prompting_.render(chat.json(), true).text : prompt["text"].string()).ids;
}

Json RolloutFunction::sample(Generator& generator, const JsonField& wanted, uint64_t key) const {
  AnswerOptions options;
  std::vector<Completion> completions;
  try {
    options = options_of_call(wanted["changes"], options_);
    for (const JsonField& prompt : wanted["prompts"].items()) {
      const size_t length = completions.emplace_back(completion_of(tokens_of_prompt(prompt))).ids.size();
      if (length == 0) refuse("a prompt is empty");
      if (std::cmp_less(length, longest_)) continue;
      refuse("a prompt has {} tokens, but `sequence_len` and `trl.max_completion_length` allow {} together; raise one",
             length, longest_);
    }
  } catch (const InputError& error) {
    return Json::Object{{"refusal", error.what()}};
  }

  std::vector<Turn> turns;
  for (Completion& completion : completions) {
    const int64_t room = longest_ - std::ssize(completion.ids);
    turns.push_back({&completion, std::min(options.max_new_tokens, room), random_bits(key, turns.size())});
  }
  sample_turns(generator, turns, options.sampling, stop_tokens_);

  Json::Array results;
  for (const Completion& completion : completions) {
    const std::span<const int32_t> ids = last_turn_of(completion);
    Json::Array log_probs(ids.size());
    std::ranges::copy(completion.sampled, log_probs.begin());
    Json& result = results.emplace_back(Json::Object{{"text", files_.tokenizer().decode(ids, true)}});
    result.set("prompt_ids", Json::Array(completion.ids.begin(), completion.ids.end() - std::ssize(ids)));
    result.set("completion_ids", Json::Array(ids.begin(), ids.end()));
    result.set("logprobs", std::move(log_probs));
  }
  return Json::Object{{"results", std::move(results)}};
}

Json RolloutFunction::play(Generator& generator, std::span<const Rollout> rollouts, const Json& state) const {
  Json::Array prompts;
  for (const Rollout& rollout : rollouts) prompts.push_back(prompt_of(rollout, files_.tokenizer()));
  Json request = Json::Object{{"state", state},
                              {"tokenizer", files_.folder().string()},
                              {"vocabulary", vocabulary_},
                              {"num_generations", options_.group_size}};
  request.set("prompts", std::move(prompts));
  Json reply = ask("roll_out", std::move(request));
  try {
    for (uint64_t call = 0; reply.find("wanted") != nullptr; ++call) {
      const JsonField wanted(*reply.find("wanted"), "generate_rollout_completions");
      reply = ask("go_on", sample(generator, wanted, random_bits(rollouts.front().key, call)));
    }
  } catch (const Error&) {
    ask("abandon", {});  // Its thread would wait for ever, and keep the model alive.
    throw;
  }
  return reply;
}

void RolloutFunction::adopt(const JsonField& episode, Rollout& rollout) {
  Completion& completion = rollout.completion = completion_of(tokens_in(episode["prompt_ids"], vocabulary_));
  rollout.prompt_length = std::ssize(completion.ids);
  const std::vector<int32_t> ids = tokens_in(episode["completion_ids"], vocabulary_);
  const std::vector<JsonField> mask = episode["env_mask"].items();
  for (size_t i = 0; i < ids.size(); ++i) {
    completion.ids.push_back(ids[i]);
    completion.labels.push_back(mask.at(i).boolean() ? ids[i] : kMaskedLabel);
  }
  for (const JsonField& value : episode["logprobs"].items())
    completion.sampled.push_back(static_cast<float>(value.number()));

  const std::span<const int32_t> turn = last_turn_of(completion);
  rollout.is_truncated = turn.empty() || std::ranges::count(stop_tokens_, turn.back()) == 0;
  AnswerText text(files_.tokenizer());
  for (const int32_t token : turn.first(turn.size() - (rollout.is_truncated ? 0 : 1))) text.add(token);
  rollout.reply = text.reply();
  rollout.messages = {chat_message("assistant", files_.tokenizer().decode(ids, true))};
  if (std::ssize(completion.ids) <= longest_) return;

  if (!std::exchange(has_cut_, true)) {
    observer_.on_notice(fmt::format(
        "an episode has {} tokens with its prompt, but `sequence_len` and `trl.max_completion_length` allow {} "
        "together. Such episodes are cut there, and count in `completions/clipped_ratio`",
        completion.ids.size(), longest_));
  }
  completion.ids.resize(longest_);
  completion.labels.resize(longest_);
  if (!completion.sampled.empty()) completion.sampled.resize(completion.sample().trained_tokens());
  rollout.prompt_length = std::min(rollout.prompt_length, longest_);
  rollout.is_truncated = true;
}

void RolloutFunction::complete(Generator& generator, std::span<Rollout> rollouts, const Json& state) {
  if (rollouts.empty()) return;
  const Json json = play(generator, rollouts, state);
  const JsonField reply(json, options_.rollout_function);
  if (reply["problem"]) {
    throw FunctionError(Diagnostic{.place = rollouts.front().row->row.origin.text(),
                                   .problem = fmt::format("on the batch that starts with this row, `{}` {}",
                                                          options_.rollout_function, reply["problem"].string())});
  }
  const std::vector<JsonField> episodes = reply["episodes"].items();
  for (size_t i = 0; i < rollouts.size(); ++i) {
    adopt(episodes.at(i), rollouts[i]);
    rollouts[i].episode = static_cast<int64_t>(i);
  }
}

}  // namespace burnish
