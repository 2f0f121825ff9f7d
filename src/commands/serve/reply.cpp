#include "commands/serve/reply.h"

#include <random>

#include "burnish/display.h"
#include "core/error.h"

namespace burnish::serve {
namespace {

/// With its charset, the library does not compress it.
constexpr std::string_view kJsonType = "application/json; charset=utf-8";

/// How soon a client that has gone is noticed, if there is nothing to send it.
constexpr std::chrono::milliseconds kBetweenLooks{200};

/// Letters and digits.
std::string random_name(size_t size) {
  constexpr std::string_view kCharacters = "abcdefghijklmnopqrstuvwxyz0123456789";
  std::random_device source;
  std::string name;
  while (name.size() < size) name += kCharacters[source() % kCharacters.size()];
  return name;
}

Json error_body(int status, std::string_view message) {
  const Json error = Json::Object{{"message", printable(message)},
                                  {"type", status < 500 ? "invalid_request_error" : "server_error"},
                                  {"param", Json()},
                                  {"code", Json()}};
  return Json::Object{{"error", error}};
}

Json finish_reason(const Update& update) {
  if (!update.ending) return {};
  if (!update.calls.empty()) return "tool_calls";
  return update.ending == Answer::Ending::StopToken || update.ending == Answer::Ending::StopText ? "stop" : "length";
}

/// A call's id has nine characters, as Mistral's templates demand when it comes back.
Json message_of(const Update& update, bool names_role, bool is_delta) {
  Json message;
  if (names_role) message.set("role", "assistant");
  message.set("content", update.text.empty() && !update.calls.empty() ? Json() : Json(update.text));
  Json::Array calls;
  for (const auto& [name, arguments] : update.calls) {
    const Json function = Json::Object{{"name", name}, {"arguments", arguments}};
    calls.emplace_back(Json::Object{{"id", random_name(9)}, {"type", "function"}, {"function", function}});
    if (is_delta) calls.back().set("index", calls.size() - 1);
  }
  if (!calls.empty()) message.set("tool_calls", std::move(calls));
  return message;
}

class CompletionWriter {
 public:
  CompletionWriter(Job& job, const std::string& model_name)
      : job_(job), request_(job.request()), has_begun_(request_.choices()) {
    const std::string_view chat_kind = request_.streams ? "chat.completion.chunk" : "chat.completion";
    envelope_ = Json::Object{{"id", (request_.is_chat ? "chatcmpl-" : "cmpl-") + random_name(24)},
                             {"object", request_.is_chat ? chat_kind : "text_completion"},
                             {"created", std::chrono::system_clock::to_time_t(std::chrono::system_clock::now())},
                             {"model", model_name}};
  }

  bool stream(const SendPiece& send) try {
    while (!has_ended()) {
      std::string events;
      for (const Update& update : take()) events += event(with_choices(Json::Array(1, choice_of(update))));
      if (!send(events)) return false;
    }
    return send((request_.streams_usage ? event(with_usage({})) : "") + "data: [DONE]\n\n");
  } catch (const Error& error) {  // The status has gone out.
    return send(event(error_body(500, error.what())));
  }

  /// Nothing if the client has gone.
  std::optional<Json> whole(const std::function<bool()>& is_awaited) {
    std::vector<Update> joined(request_.choices());
    while (!has_ended()) {
      for (Update& update : take()) {
        Update& so_far = joined[update.choice];
        update.text = std::move(so_far.text) + update.text;
        so_far = std::move(update);
      }
      if (!has_ended() && !is_awaited()) return std::nullopt;
    }
    Json::Array choices;
    for (const Update& choice : joined) choices.push_back(choice_of(choice));
    return with_usage(std::move(choices));
  }

 private:
  static std::string event(const Json& body) { return "data: " + body.dump() + "\n\n"; }

  bool has_ended() const { return ended_ == request_.choices(); }

  std::vector<Update> take() {
    std::vector<Update> updates = job_.take(kBetweenLooks);
    for (const Update& update : updates) {
      ended_ += update.ending ? 1 : 0;
      completion_tokens_ += update.tokens;
    }
    return updates;
  }

  Json choice_of(const Update& update) {
    Json choice = Json::Object{{"index", update.choice}};
    if (request_.is_chat) {
      choice.set(request_.streams ? "delta" : "message",
                 message_of(update, !has_begun_[update.choice], request_.streams));
    } else {
      choice.set("text", update.text);
    }
    has_begun_[update.choice] = true;
    choice.set("logprobs", {});
    choice.set("finish_reason", finish_reason(update));
    return choice;
  }

  Json with_choices(Json::Array choices) const {
    Json body = envelope_;
    body.set("choices", std::move(choices));
    return body;
  }

  Json with_usage(Json::Array choices) const {
    int64_t prompt_tokens = 0;
    for (const std::vector<int32_t>& prompt : request_.prompts) prompt_tokens += std::ssize(prompt);
    Json body = with_choices(std::move(choices));
    body.set("usage", Json::Object{{"prompt_tokens", prompt_tokens},
                                   {"completion_tokens", completion_tokens_},
                                   {"total_tokens", prompt_tokens + completion_tokens_}});
    return body;
  }

  Job& job_;
  const CompletionRequest& request_;
  Json envelope_;
  std::vector<bool> has_begun_;
  size_t ended_ = 0;
  int64_t completion_tokens_ = 0;
};

}  // namespace

ServerReply json_reply(const Json& body, int status) { return {status, std::string(kJsonType), body.dump()}; }

ServerReply error_reply(int status, std::string_view message) {
  return json_reply(error_body(status, message), status);
}

ServerReply completion_reply(std::shared_ptr<Job> job, const std::string& model_name,
                             const std::function<bool()>& is_awaited) {
  if (!job->request().streams) {
    const std::optional<Json> body = CompletionWriter(*job, model_name).whole(is_awaited);
    return body ? json_reply(*body) : error_reply(400, "the client closed the connection before the answer was ready");
  }
  return {.content_type = "text/event-stream", .stream = [held = std::move(job), model_name](const SendPiece& send) {
            return CompletionWriter(*held, model_name).stream(send);
          }};
}

}  // namespace burnish::serve
