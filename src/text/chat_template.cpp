#include "text/chat_template.h"

#include <mutex>
#include <utility>

#include "core/error.h"
#include "text/chat_turns.h"
#include "text/jinja/template.h"

namespace burnish {
namespace {

using jinja::Member;
using jinja::Text;
using jinja::Workspace;

Text render_text(const jinja::Template& source, Workspace& work, const ChatRequest& request,
                 const MarkedMessages& messages) {
  std::vector<Member> variables{{Text("documents"), jinja::None{}}, {Text("tools"), jinja::None{}}};
  if (request.variables != nullptr && !request.variables->is_null()) {
    const std::span<const Member> given = from_json(work, *request.variables).require_dict().members;
    variables.insert(variables.end(), given.begin(), given.end());
  }
  if (request.tools != nullptr) variables.push_back({Text("tools"), from_json(work, *request.tools)});
  variables.push_back({Text("messages"), messages.value()});
  variables.push_back({Text("add_generation_prompt"), request.add_generation_prompt});
  return source.render(work, *make_dict(work, variables).dict());
}

/// A short chat that shows how a template frames an answer. The answer is the last message but one.
Json::Array sample_chat(bool has_system, bool has_parts) {
  Json::Array messages;
  for (const std::string_view role : {"system", "user", "assistant", "user"}) {
    if (role == "system" && !has_system) continue;
    Json content = "Text";
    if (has_parts) content = Json::Array{Json::Object{{"type", "text"}, {"text", content}}};
    messages.emplace_back(Json::Object{{"role", role}, {"content", content}});
  }
  return messages;
}

AnswerFrame learn_frame(const jinja::Template& source, const ChatRequest& request) {
  for (const auto& [has_system, has_parts] : {std::pair{false, false}, {false, true}, {true, false}}) {
    const Json messages = sample_chat(has_system, has_parts);
    const ChatRequest sample{.messages = messages, .variables = request.variables, .add_generation_prompt = true};
    Workspace work(request.time);
    try {
      const MarkedMessages marked(work, messages);
      AnswerFrame frame = find_answer_frame({render_text(source, work, sample, marked), marked}, has_system ? 2 : 1);
      if (frame.is_known) return frame;
    } catch (const InputError&) {
      continue;  // The template wants another form of chat.
    }
  }
  return {};
}

}  // namespace

class ChatTemplate::State {
 public:
  State(std::string_view source, std::string name) : source_(source, std::move(name)), markup_(markup_in(source)) {}

  const jinja::Template& source() const { return source_; }
  const Markup& markup() const { return markup_; }

  /// The frame depends on the variables, which seldom differ from one chat to the next.
  AnswerFrame frame(const ChatRequest& request) {
    const Json none;
    const Json& variables = request.variables != nullptr ? *request.variables : none;
    const std::scoped_lock lock(mutex_);
    if (frame_variables_ != variables) {
      frame_ = learn_frame(source_, request);
      frame_variables_ = variables;
    }
    return frame_;
  }

 private:
  jinja::Template source_;
  Markup markup_;
  std::mutex mutex_;
  std::optional<Json> frame_variables_;
  AnswerFrame frame_;
};

ChatTemplate::ChatTemplate(std::string_view source, std::string name)
    : state_(std::make_shared<State>(source, std::move(name))) {}

RenderedChat ChatTemplate::render(const ChatRequest& request) const {
  Workspace work(request.time);
  const MarkedMessages messages(work, request.messages);
  const Text output = render_text(state_->source(), work, request, messages);
  const ChatText text(output, messages);
  const AnswerFrame frame = state_->frame(request);
  RenderedChat chat{.text = std::string(text.view()),
                    .spans = find_message_spans(text),
                    .turns = find_turns(work, text, frame, request),
                    .knows_answer_header = frame.is_known};
  chat.omissions = messages.omissions(output, chat.turns, state_->markup());
  return chat;
}

std::string ChatTemplate::awaited_terminator(const ChatRequest& request) const {
  const Json& answer = request.messages.get_if<Json::Array>()->back();
  const Json messages =
      Json::Array{Json::Object{{"role", "user"}, {"content", "Text"}}, answer,
                  Json::Object{{"role", answer.find("tool_calls") != nullptr ? "tool" : "user"}, {"content", "Text"}}};
  try {
    const RenderedChat chat = render({.messages = messages,
                                      .tools = request.tools,
                                      .variables = request.variables,
                                      .time = request.time,
                                      .special_tokens = request.special_tokens});
    const ByteRange terminator = chat.turns[1].terminator;
    return chat.text.substr(terminator.begin, terminator.end - terminator.begin);
  } catch (const InputError&) {
    return {};  // The template wants another form of chat.
  }
}

}  // namespace burnish
