#include "commands/serve/request.h"

#include <algorithm>

#include "core/error.h"
#include "generate/answer_options.h"

namespace burnish::serve {
namespace {

constexpr size_t kMostStops = 16;
constexpr size_t kLongestStop = 256;

/// Fields that would change the answer, each with the value at which it does nothing.
void refuse_unsupported(const JsonField& body) {
  const std::pair<std::string_view, Json> idle[] = {{"logprobs", false},
                                                    {"top_logprobs", 0},
                                                    {"logit_bias", Json::Object{}},
                                                    {"presence_penalty", 0},
                                                    {"frequency_penalty", 0},
                                                    {"response_format", Json::Object{{"type", "text"}}},
                                                    {"functions", Json::Array{}},
                                                    {"modalities", Json::Array(1, "text")},
                                                    {"echo", false},
                                                    {"function_call", "none"},
                                                    {"guided_json", Json()},
                                                    {"min_tokens", 0},
                                                    {"ignore_eos", false},
                                                    {"suffix", ""},
                                                    {"best_of", 1}};
  for (const auto& [name, value] : idle) {
    const JsonField field = body[name];
    const bool is_zero = field.is<double>() && field.number() == 0 && value == Json(0);
    if (field && field.json() != value && !is_zero) field.reject("is not supported; leave it out");
  }
}

AnswerOptions read_options(const JsonField& body, int64_t usual_tokens) {
  const JsonField most = body["max_completion_tokens"] ? body["max_completion_tokens"] : body["max_tokens"];
  AnswerOptions options{.max_new_tokens = most ? most.integer_in(1, 1 << 24) : usual_tokens,
                        .sampling = {.temperature = body["temperature"].number_or(1),
                                     .repetition_penalty = body["repetition_penalty"].number_or(1)}};
  if (Sampling& sampling = options.sampling; sampling.temperature != 0) {  // Clients send their filters even so.
    sampling.top_k = body["top_k"].integer_or(0) == -1 ? 0 : body["top_k"].integer_or(0);
    sampling.top_p = body["top_p"].number_or(1);
    sampling.min_p = body["min_p"].number_or(0);
  }
  for (const JsonField& stop : one_or_many(body["stop"])) {
    if (options.stop.size() == kMostStops || stop.string().size() > kLongestStop)
      body["stop"].reject(fmt::format("may have {} texts of up to {} bytes", kMostStops, kLongestStop));
    options.stop.push_back(stop.string());
  }
  check_answer_options(options);
  return options;
}

void read_chat(const JsonField& body, ChatModel& model, CompletionRequest& request) {
  Conversation chat = model.read_chat(body);
  if (!chat.images.empty()) model.check_sees_images();
  const JsonField choice = body["tool_choice"];
  if (choice && choice.json() != Json("auto") && choice.json() != Json("none"))
    choice.reject("must be `auto` or `none`; a call cannot be forced");
  if (choice.string_or("auto") == "none") chat.tools = {};
  check_chat_size(chat.messages.dump().size() + chat.tools.dump().size() + Json(chat.variables).dump().size(),
                  model.context);
  if (chat.images.empty()) {
    request.prompts = {model.encode(model.render(chat), {}).ids};
  } else {
    request.unopened = {model.render(chat), std::move(chat.images)};
  }
  request.tools = std::move(chat.tools);
}

/// A prompt is a text or a list of tokens, and there may be a list of them.
void read_prompts(const JsonField& field, ChatModel& model, CompletionRequest& request) {
  std::vector<JsonField> prompts = one_or_many(field);
  if (prompts.empty() || prompts.front().is<int64_t>()) prompts = {field};
  if (std::ssize(prompts) > kMostChoices) field.reject(fmt::format("may have {} prompts", kMostChoices));
  for (const JsonField& prompt : prompts) {
    std::vector<int32_t>& ids = request.prompts.emplace_back();
    if (prompt.is<Json::Array>()) {
      for (const JsonField& id : prompt.items())
        ids.push_back(static_cast<int32_t>(id.integer_in(0, model.model.config().decoder.vocabulary - 1)));
    } else if (prompt.string().size() > kMostBytesPerToken * model.context) {
      prompt.reject(fmt::format("is too long for the context of {} tokens; shorten it", model.context));
    } else {
      ids = model.model.tokenizer().encode_start(prompt.string()).ids;
    }
  }
}

}  // namespace

void check_chat_size(size_t bytes, int64_t context) {
  constexpr size_t kBytesOfSettings = 8192;
  if (bytes > std::min(kMostBytesPerToken * context + kBytesOfSettings, kMostTextBytes))
    refuse("the chat is too long for the context of {} tokens; shorten it", context);
}

void check_prompt(std::span<const int32_t> prompt, int64_t context) {
  if (prompt.empty()) refuse("the prompt is empty; give the model something to continue");
  if (std::ssize(prompt) >= context) {
    refuse("the prompt has {} tokens, which fill the context of {}; shorten it, or serve with a larger `context`",
           prompt.size(), context);
  }
}

CompletionRequest read_request(const JsonField& body, bool is_chat, ChatModel& model) {
  constexpr int64_t kUsualCompletionTokens = 16;  // As OpenAI's.
  body.members();                                 // Refuses anything but an object.
  refuse_unsupported(body);
  CompletionRequest request;
  request.is_chat = is_chat;
  request.options = read_options(body, is_chat ? model.context : kUsualCompletionTokens);
  request.choices_each = body["n"] ? body["n"].integer_in(1, kMostChoices) : 1;
  if (body["seed"]) request.seed = body["seed"].integer();
  request.streams = body["stream"].boolean_or(false);
  request.streams_usage = body["stream_options"]["include_usage"].boolean_or(false);
  is_chat ? read_chat(body, model, request) : read_prompts(body["prompt"], model, request);
  if (request.choices() > kMostChoices) refuse("a request may have {} choices in all; lower `n`", kMostChoices);
  for (const std::vector<int32_t>& prompt : request.prompts) check_prompt(prompt, model.context);
  return request;
}

}  // namespace burnish::serve
