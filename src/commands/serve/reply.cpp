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
  CompletionWriter(Job& job, const std::string& model_name, const SendPiece& send)
      : job_(job), request_(job.request()), send_(send), whole_(request_.choices()), has_begun_(request_.choices()) {
    const std::string_view chat_kind = request_.streams ? "chat.completion.chunk" : "chat.completion";
    envelope_ = Json::Object{{"id", (request_.is_chat ? "chatcmpl-" : "cmpl-") + random_name(24)},
                             {"object", request_.is_chat ? chat_kind : "text_completion"},
                             {"created", std::chrono::system_clock::to_time_t(std::chrono::system_clock::now())},
                             {"model", model_name}};
  }

  bool write() try {
    for (size_t ended = 0; ended < whole_.size();) {
      std::string events;
      for (Update& update : job_.take(kBetweenLooks)) {
        ended += update.ending ? 1 : 0;
        completion_tokens_ += update.tokens;
        if (request_.streams) {
          events += event(with_choices(Json::Array(1, choice_of(update))));
        } else {
          Update& whole = whole_[update.choice];
          update.text = std::move(whole.text) + update.text;
          whole = std::move(update);
        }
      }
      if (!send_(events)) return false;
    }
    if (request_.streams) return send_((request_.streams_usage ? event(with_usage({})) : "") + "data: [DONE]\n\n");
    Json::Array choices;
    for (const Update& whole : whole_) choices.push_back(choice_of(whole));
    return send_(with_usage(std::move(choices)).dump());
  } catch (const Error& error) {  // The status has gone out. Only a stream has a place for this.
    return request_.streams && send_(event(error_body(500, error.what())));
  }

 private:
  static std::string event(const Json& body) { return "data: " + body.dump() + "\n\n"; }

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
  const SendPiece& send_;
  Json envelope_;
  std::vector<Update> whole_;
  std::vector<bool> has_begun_;
  int64_t completion_tokens_ = 0;
};

}  // namespace

ServerReply json_reply(const Json& body, int status) { return {status, std::string(kJsonType), body.dump()}; }

ServerReply error_reply(int status, std::string_view message) {
  return json_reply(error_body(status, message), status);
}

// Even a whole reply is sent as a stream, since only there does the library tell whether the client is still waiting.
ServerReply completion_reply(std::shared_ptr<Job> job, const std::string& model_name) {
  ServerReply reply{.content_type = std::string(job->request().streams ? "text/event-stream" : kJsonType)};
  reply.stream = [held = std::move(job), model_name](const SendPiece& send) {
    return CompletionWriter(*held, model_name, send).write();
  };
  return reply;
}

}  // namespace burnish::serve
