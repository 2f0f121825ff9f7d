#include "run/rollouts/conversations.h"

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "core/error.h"
#include "generate/answer_text.h"
#include "run/rollouts/sampling.h"

namespace burnish {
namespace {

/// Mistral's templates demand an id of nine letters or digits.
std::string id_of_call(size_t number) { return fmt::format("call{:05}", number % 100000); }

Json call_of(const std::string& name, Json arguments, size_t number) {
  Json function = Json::Object{{"name", name}};
  function.set("arguments", std::move(arguments));
  return Json::Object{{"id", id_of_call(number)}, {"type", "function"}, {"function", std::move(function)}};
}

Json result_of(const std::string& name, const std::string& text, size_t number) {
  return Json::Object{{"role", "tool"}, {"name", name}, {"content", text}, {"tool_call_id", id_of_call(number)}};
}

}  // namespace

Conversations::Conversations(const RunConfig& config, RunModel& model, const Prompting& prompting, PromptRows& rows)
    : options_(config.grpo),
      tokenizer_(model.tokenizer().tokenizer()),
      prompting_(prompting),
      rows_(rows),
      stop_tokens_(prompting.stop_tokens(model.config())) {
  for (const Json& tool : rows.tools()) {
    const std::string name = JsonField(tool, "a tool")["function"]["name"].string();
    if (std::ranges::count(tool_names_, name) > 0)
      refuse("{}: two tools are called `{}`; rename one", config.place_of("trl"), name);
    tool_names_.push_back(name);
  }
  const std::string marker = "Qz1x";
  if (tool_names_.empty() ||
      tokenizer_.decode(tokens_of({result_of(tool_names_.front(), marker, 0)})).find(marker) != std::string::npos) {
    return;
  }
  refuse("{}: the chat template leaves out the results of tools; set a `chat_template` that writes them",
         config.place_of("trl"));
}

int64_t Conversations::room_of(const Rollout& rollout) const {
  return options_.policy.longest_completion - std::ssize(rollout.continuation());
}

std::vector<ToolCall> Conversations::read_turn(Rollout& rollout, int64_t first) const {
  const std::span<const int32_t> tokens = std::span(rollout.completion.ids).subspan(first);
  const std::span<const int32_t> body = tokens.first(tokens.size() - (rollout.is_truncated ? 0 : 1));
  AnswerText text(tokenizer_);
  for (const int32_t token : body) text.add(token);
  rollout.reply = text.reply();

  CallingReply reply;
  if (!tool_names_.empty() && !rollout.is_truncated) reply = read_tool_calls(tokenizer_.decode(body), rows_.tools());
  Json& message = rollout.messages.emplace_back(
      chat_message("assistant", reply.calls.empty() ? tokenizer_.decode(tokens, true) : reply.content));
  Json::Array calls;
  for (const auto& [name, arguments] : reply.calls)
    calls.push_back(call_of(name, parse_json(arguments, "a tool call"), calls.size()));
  if (!calls.empty()) message.set("tool_calls", std::move(calls));
  return std::move(reply.calls);
}

// What a template writes between two turns depends on neither, so a short chat shows it.
std::vector<int32_t> Conversations::tokens_of(const Json::Array& results) const {
  Json::Array calls;
  for (const Json& result : results)
    calls.push_back(call_of(JsonField(result, "")["name"].string(), Json::Object{}, calls.size()));
  Json::Array messages = {chat_message("user", "Hello"), chat_message("assistant", "")};
  messages.back().set("tool_calls", std::move(calls));
  messages.insert(messages.end(), results.begin(), results.end());
  const RenderedChat chat = prompting_.render(messages, true, rows_.tools());
  const ChatTurn& turn = chat.turns[1];
  return tokenizer_.encode(std::string_view(chat.text).substr(std::max(turn.body.end, turn.terminator.end))).ids;
}

std::vector<Rollout*> Conversations::answer(std::span<const Caller> callers) const {
  std::vector<std::string> names;
  Json::Array arguments;
  for (const Caller& caller : callers) {
    for (const ToolCall& call : caller.calls) {
      names.push_back(options_.tools.at(std::ranges::find(tool_names_, call.name) - tool_names_.begin()));
      arguments.push_back(parse_json(call.arguments, "a tool call"));
    }
  }
  const Json json = rows_.functions().call("call", names, Json::Object{{"arguments", std::move(arguments)}});
  const JsonField reply(json, "the tools' reply");
  if (reply["problem"]) {
    throw FunctionError(Diagnostic{
        .place = callers.front().rollout->row->row.origin.text(),
        .problem = fmt::format("a round of calls of `{}`, the first of them for this row, {}",
                               fmt::join(std::set(names.begin(), names.end()), "`, `"), reply["problem"].string())});
  }

  const std::vector<JsonField> texts = reply["texts"].items();
  const std::vector<JsonField> failed = reply["failed"].items();
  std::vector<Rollout*> going_on;
  size_t next = 0;
  for (const auto& [rollout, calls] : callers) {
    Json::Array results;
    for (const ToolCall& call : calls) {
      ++rollout->calls;
      rollout->failed_calls += failed.at(next).boolean() ? 1 : 0;
      results.push_back(result_of(call.name, texts.at(next++).string(), results.size()));
    }
    const std::vector<int32_t> tokens = tokens_of(results);
    if (std::ssize(tokens) >= room_of(*rollout)) continue;
    rollout->messages.insert(rollout->messages.end(), results.begin(), results.end());
    Completion& completion = rollout->completion;
    completion.ids.insert(completion.ids.end(), tokens.begin(), tokens.end());
    completion.labels.resize(completion.ids.size(), kMaskedLabel);
    going_on.push_back(rollout);
  }
  return going_on;
}

void Conversations::complete(Generator& generator, std::span<Rollout> rollouts) const {
  std::vector<Rollout*> open;
  for (Rollout& rollout : rollouts) open.push_back(&rollout);
  for (int64_t round = 0; !open.empty(); ++round) {
    std::vector<Turn> turns;
    std::vector<int64_t> starts;
    for (Rollout* rollout : open) {
      turns.push_back({&rollout->completion, room_of(*rollout), random_bits(rollout->key, round)});
      starts.push_back(std::ssize(rollout->completion.ids));
    }
    sample_turns(generator, turns, options_.sampling, stop_tokens_);

    std::vector<Caller> callers;
    for (size_t i = 0; i < open.size(); ++i) {
      open[i]->is_truncated = !turns[i].has_stopped;
      std::vector<ToolCall> calls = read_turn(*open[i], starts[i]);
      if (!calls.empty() && round < options_.most_tool_turns) callers.push_back({open[i], std::move(calls)});
    }
    open = callers.empty() ? std::vector<Rollout*>() : answer(callers);
  }
}

}  // namespace burnish
