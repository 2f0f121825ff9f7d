#include "session/chat_model.h"

#include <algorithm>

#include "core/error.h"
#include "io/notices.h"
#include "results/choice.h"
#include "session/find_prompting.h"

namespace burnish {
namespace {

constexpr int64_t kUsualContext = 4096;
constexpr int64_t kLongestContext = int64_t{1} << 24;

int64_t context_of(const ContextChoice& choice, const RunConfig& config, const ModelConfig& model, Observer& observer) {
  const int64_t usual = choice.is_for_rows ? kLongestContext : std::max(kUsualContext, config.data.sequence_len);
  if (choice.context == 0) return std::min(model.max_positions, usual);
  if (choice.context < 2 || choice.context > kLongestContext)
    refuse("`context` must be from 2 to {}, but is {}", kLongestContext, choice.context);
  if (choice.context > model.max_positions)
    observer.on_notice(
        fmt::format("the context has {} tokens, but the model was made for {}", choice.context, model.max_positions));
  return choice.context;
}

}  // namespace

ChatModel::ChatModel(const RunConfig& given, bool is_result, const ContextChoice& choice, Observer& observer)
    : compute(open_compute(given.device, notices_to(observer))),
      model(given, Purpose::Ask, observer),
      prompting(prompting_of_model(model.run_config(), model.source(), is_result, observer)),
      stop_tokens(prompting.stop_tokens(model.config())),
      context(context_of(choice, given, model.config(), observer)) {}

bool ChatModel::holds_base() const {
  return !model.run_config().lora_model_dir.empty() && model.lora().saved.empty() && model.lora().tokens.empty();
}

void ChatModel::think_as_in_training(Observer& observer) {
  RunConfig config = model.run_config();
  const TemplateSource* chat = prompting.chat_template();
  if (config.datasets.empty() || config.preference.is_online()) return;
  if (chat == nullptr || chat->text.find("enable_thinking") == std::string::npos) return;
  config.test_datasets.clear();
  const RunData data = load_run_data(config, model.source(), model.config(), observer);
  prompting = prompting_of_run(config, model.tokenizer(), data, notices_to(observer));
}

void ChatModel::see_images() {
  model.see_images();
  try {
    processor = ImageProcessor::read(model.folder(), model.run_config().data.images);
  } catch (const Error&) {
    model.forget_images();
    throw;
  }
}

void ChatModel::forget_images(std::optional<Diagnostic> cause) {
  model.forget_images();
  processor.reset();
  blindness = std::move(cause);
}

void ChatModel::check_sees_images() const {
  if (!processor) refuse("this server takes no images, because {}; send only text", blindness.value().problem);
}

void ChatModel::load(int generators, GenerationDemand demand, Observer& observer) {
  if (demand.longest == 0) demand.longest = context;
  if (processor && demand.largest_image == 0) demand.largest_image = std::min(processor->most_tokens(), context - 1);
  const Needs needs{.longest_sample = demand.longest,
                    .step_tokens = demand.longest,
                    .generators = generators,
                    .demand = demand,
                    .largest_image = demand.largest_image};
  session.emplace(plan_session(compute, model, needs, notices_to(observer)), model);
}

AnswerRules ChatModel::rules(const AnswerOptions& options) {
  return {model.tokenizer().tokenizer(), stop_tokens, options, model.run_config().batch.seed};
}

Conversation ChatModel::read_chat(const JsonField& request) {
  if (request["messages"].items().empty()) request["messages"].reject("is empty; add a message");
  Json row;
  for (const std::string_view name : {"messages", "tools", "chat_template_kwargs"}) {
    if (request[name]) row.set(name, request[name].json());
  }
  const DataOptions options;
  const std::string source;
  const Notify quiet = [](const std::string& /*notice*/) {};
  Conversation chat = read_conversation(request.holding(row), {}, {model.tokenizer(), options, source, quiet});
  const TemplateSource* chosen = prompting.chat_template(!chat.tools.is_null());
  if (chosen == nullptr || chosen->text.find("developer") != std::string::npos) return chat;
  for (Json& message : *chat.messages.get_if<Json::Array>()) {  // OpenAI's newer name for it, which few templates know.
    if (text_member(message, "role") == "developer") message.set("role", "system");
  }
  return chat;
}

std::string ChatModel::render(const Conversation& chat) const {
  RenderedChat rendered = prompting.render(chat.messages, true, chat.tools, chat.variables);
  if (!chat.tools.is_null() && rendered.text == prompting.render(chat.messages, true, {}, chat.variables).text)
    refuse("the model's chat template leaves out `tools`; remove them, or set a `chat_template` that writes them");
  for (const Omission& omission : rendered.omissions) {
    const std::string_view role = text_member(chat.messages.get_if<Json::Array>()->at(omission.message), "role");
    if (omission.property == "content" && role != "assistant") {
      refuse("the model's chat template leaves out the text of message {}, whose role is `{}`; move it to another",
             omission.message + 1, role);
    }
  }
  return std::move(rendered.text);
}

ImagePrompt ChatModel::encode(std::string text, std::vector<ImageContent> images) {
  if (images.empty()) return {model.tokenizer().encode_start(text).ids, {}};
  return encode_with_images(std::move(text), std::move(images), processor.value(), model.tokenizer());
}

CallingReply ChatModel::reply_of(const Continuation& answer, const Json& tools) {
  Answer whole = answer.answer();
  const bool is_complete = whole.ending == Answer::Ending::StopToken || whole.ending == Answer::Ending::StopText;
  if (const auto* offered = tools.get_if<Json::Array>(); offered != nullptr && is_complete) {
    if (whole.ending == Answer::Ending::StopToken) whole.tokens.pop_back();
    CallingReply reply = read_tool_calls(model.tokenizer().tokenizer().decode(whole.tokens), *offered);
    if (!reply.calls.empty()) return reply;
  }
  return {.content = std::string(answer.text().reply())};
}

AskedModels::AskedModels(const ConfigSource& source, ChatOptions::Models models, const ContextChoice& choice,
                         Observer& observer)
    : choice_(choice), observer_(observer), compares_(models == ChatOptions::Models::Both) {
  const RunConfig config = read_run_config(source, notices_to(observer));
  const RunConfig& base = base_config_ = without_adapter(config);
  const RunConfig tuned = models == ChatOptions::Models::Base ? base : with_result(config, Purpose::Ask, observer);
  has_result_ = !tuned.lora_model_dir.empty() || tuned.base_model != base.base_model;
  if (compares_ && !has_result_) {
    refuse("{}: {} holds nothing that was trained from {}; train first, or set `lora_model_dir`",
           base.place_of("output_dir"), base.output_dir.string(), base.base_model);
  }
  asked_.emplace(tuned, has_result_, choice, observer);
  if (choice.is_for_rows && !has_result_) asked_->think_as_in_training(observer);
  open_base_if_separate();
}

void AskedModels::open_base_if_separate() {
  if (compares_ && !base_ && !asked_->holds_base())
    base_.emplace(base_config_, false, choice_, observer_).think_as_in_training(observer_);
}

// An adapter may hold whole weights of the tower, which show only now.
void AskedModels::see_images() {
  asked_->see_images();
  open_base_if_separate();
  if (base_) base_->see_images();
}

void AskedModels::forget_images() {
  asked_->forget_images();
  if (base_) base_->forget_images();
}

}  // namespace burnish
