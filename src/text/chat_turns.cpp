// An answer's header is read once, from a sample chat of three messages. If the template rejects that, the body starts
// at the answer's first value. Only the template's own bytes can be a header or a terminator, so <|im_end|> inside a
// message does not end its turn. A body is one range: where tool results stand inside the turn that calls the tool, as
// in Gemma 4's templates, it stops before them, and any content after them is an omission.
#include "text/chat_turns.h"

#include <algorithm>
#include <bitset>

#include "text/jinja/strings.h"
#include "text/jinja/unicode.h"

namespace burnish {
namespace {

using jinja::Origin;

/// A run of bytes that all belong to one message.
struct Stretch {
  ByteRange bytes{};
  ByteRange content{};       ///< From the first byte of the message's values to the last.
  size_t label_end = 0;      ///< The end of the role or name, where that stands before the content.
  size_t unclaimed_end = 0;  ///< The end of the bytes after the stretch that belong to no message.
};

size_t run_end(const ChatText& text, size_t at) {
  const Origin origin = text.origin(at);
  while (at < text.size() && text.origin(at) == origin) ++at;
  return at;
}

/// Whether the run at `at` belongs to `message`, or belongs to none and leads to more of its content.
bool continues(const ChatText& text, size_t at, size_t message) {
  if (text.origin(at).has_message()) return text.origin(at).message() == message;
  const size_t next = run_end(text, at);
  return next < text.size() && text.origin(next) == Origin(Origin::Kind::Content, message);
}

/// For each message, its first stretch with content, or else its last stretch.
std::vector<Stretch> find_stretches(const ChatText& text, size_t message_count) {
  std::vector<Stretch> stretches(message_count);
  for (size_t at = 0; at < text.size();) {
    if (!text.origin(at).has_message()) {
      at = run_end(text, at);
      continue;
    }
    const size_t message = text.origin(at).message();
    Stretch stretch{.bytes = {at, at}, .label_end = at};
    while (at < text.size() && continues(text, at, message)) {
      const size_t end = run_end(text, at);
      const Origin::Kind kind = text.origin(at).kind();
      if (kind == Origin::Kind::Label && stretch.content.empty()) stretch.label_end = end;
      if (kind == Origin::Kind::Content) stretch.content = {stretch.content.empty() ? at : stretch.content.begin, end};
      at = end;
    }
    stretch.bytes.end = at;
    if (at < text.size() && !text.origin(at).has_message()) at = run_end(text, at);
    stretch.unclaimed_end = at;
    if (stretches[message].content.empty()) stretches[message] = stretch;
  }
  return stretches;
}

std::string_view bytes_of(const ChatText& text, size_t begin, size_t end) {
  return text.view().substr(begin, end - begin);
}

/// How much of `header` stands at the start of `text`. A partial match ends after white space or a tag, never inside
/// one: "<think>" and "<tool_call>" have nothing in common.
size_t matched_size(std::string_view text, std::string_view header) {
  const auto size = static_cast<size_t>(std::ranges::mismatch(text, header).in1 - text.begin());
  return size == header.size() ? size : header.substr(0, size).find_last_of("\n >]") + 1;
}

const std::string* string_member(const Json* object, std::string_view key) {
  const Json* member = object != nullptr ? object->find(key) : nullptr;
  return member != nullptr ? member->get_if<std::string>() : nullptr;
}

class TurnFinder {
 public:
  TurnFinder(jinja::Workspace& work, const ChatText& text, const AnswerFrame& frame, const ChatRequest& request)
      : work_(work), text_(text), frame_(frame) {
    const std::string* eos = string_member(request.variables, "eos_token");
    if (eos != nullptr) eos_ = *eos;
    tokens_.reserve(request.special_tokens.size() + 1);
    add_token(eos_);
    for (const std::string& token : request.special_tokens) add_token(token);
  }

  ChatTurn find(const Stretch& stretch, bool is_answer) const {
    const bool has_content = !stretch.content.empty();
    const bool has_frame = is_answer && frame_.is_known;
    const size_t begin = has_frame ? answer_begin(stretch) : has_content ? stretch.content.begin : stretch.label_end;
    const size_t tail = has_content ? stretch.content.end : begin;

    ChatTurn turn{.body = {begin, tail}, .terminator = closing_token({tail, stretch.bytes.end}, is_answer)};
    if (turn.terminator.empty()) {
      // The template's text up to the end of the stretch, such as </tool_call>, is part of an answer.
      if (is_answer) turn.body.end += jinja::without_trailing_space(bytes_of(text_, tail, stretch.bytes.end)).size();
      turn.terminator = first_usual_token({stretch.bytes.end, stretch.unclaimed_end});
    } else if (is_answer) {
      turn.body.end = turn.terminator.begin;
    }
    if (!has_content && !has_frame) turn.body = {turn.body.end, turn.body.end};
    if (turn.terminator.empty()) turn.terminator = {turn.body.end, turn.body.end};
    return turn;
  }

  /// Where an answer has no usual terminator, a model hands over by opening the next message: GLM writes <|user|>, and
  /// Gemma 4 <|tool_response>. A token that opens answers too, as gpt-oss's <|start|> does, is not the model's to
  /// write.
  void end_at_next_message(const Stretch& stretch, ChatTurn& turn, const std::vector<ChatTurn>& turns) const {
    const size_t at = stretch.bytes.end;
    if (!frame_.is_known || at == text_.size() || (!turn.terminator.empty() && is_usual(turn.terminator))) return;
    const std::vector<ByteRange> tokens = tokens_in({at, run_end(text_, at)});
    if (tokens.empty() || tokens.front().begin != at) return;
    const ByteRange token = tokens.front();
    if (find_first(work_, frame_.header, bytes_of(text_, at, token.end)) != std::string_view::npos) return;
    if (text_.origin(at).has_message()) {
      const auto is_taken = [&](ByteRange range) {
        return !range.empty() && range.begin < token.end && range.end > at;
      };
      const ChatTurn& next = turns[text_.origin(at).message()];
      if (is_taken(next.body) || is_taken(next.terminator)) return;
    }
    turn = {.body = {turn.body.begin, at}, .terminator = token};
  }

 private:
  void add_token(std::string_view token) {
    if (token.empty()) return;
    tokens_.push_back(token);
    first_bytes_.set(static_cast<unsigned char>(token[0]));
  }

  size_t answer_begin(const Stretch& stretch) const {
    const size_t lead_end = stretch.content.empty() ? stretch.bytes.end : stretch.content.begin;
    const std::string_view lead = bytes_of(text_, stretch.bytes.begin, lead_end);
    // The first iteration of a loop can write more before the header, such as a default system prompt.
    const size_t at = find_first(work_, lead, frame_.header);
    const size_t size = at != std::string_view::npos ? at + frame_.header.size() : matched_size(lead, frame_.header);
    return std::max(stretch.bytes.begin + size, stretch.label_end);
  }

  /// The special tokens in `range`, the longest where several start at one place.
  std::vector<ByteRange> tokens_in(ByteRange range) const {
    std::vector<ByteRange> found;
    for (size_t at = range.begin; at < range.end;) {
      const std::string_view rest = bytes_of(text_, at, range.end);
      size_t size = 0;
      if (first_bytes_[static_cast<unsigned char>(rest[0])] && text_.origin(at).kind() == Origin::Kind::Template) {
        work_.charge(1 + tokens_.size() / 4);
        for (const std::string_view token : tokens_) {
          if (token.size() > size && rest.starts_with(token)) size = token.size();
        }
      }
      if (size > 0) found.push_back({at, at + size});
      at += std::max<size_t>(size, 1);
    }
    return found;
  }

  /// Whether this is the end-of-sequence token or one that closes a plain answer.
  bool is_usual(ByteRange token) const {
    const std::string_view bytes = bytes_of(text_, token.begin, token.end);
    return bytes == eos_ || find_first(work_, frame_.closing, bytes) != std::string_view::npos;
  }

  ByteRange first_usual_token(ByteRange range) const {
    for (const ByteRange token : tokens_in(range)) {
      if (is_usual(token)) return token;
    }
    return {};
  }

  /// The last usual token in `range`. Failing that, an answer ends with its last special token, as a tool call can.
  ByteRange closing_token(ByteRange range, bool is_answer) const {
    const std::vector<ByteRange> tokens = tokens_in(range);
    const auto usual = std::find_if(tokens.rbegin(), tokens.rend(), [&](ByteRange token) { return is_usual(token); });
    if (usual != tokens.rend()) return *usual;
    return is_answer && !tokens.empty() ? tokens.back() : ByteRange{};
  }

  jinja::Workspace& work_;
  const ChatText& text_;
  const AnswerFrame& frame_;
  std::string_view eos_;
  std::vector<std::string_view> tokens_;
  std::bitset<256> first_bytes_;
};

}  // namespace

AnswerFrame find_answer_frame(const ChatText& text, size_t answer) {
  const std::vector<Stretch> stretches = find_stretches(text, answer + 2);
  const Stretch& reply = stretches[answer];
  const Stretch& question = stretches[answer + 1];
  if (reply.content.empty() || question.content.empty()) return {};

  const std::string_view lead = bytes_of(text, reply.bytes.begin, reply.content.begin);
  std::string_view prompt = text.view().substr(question.bytes.end);
  // A template can write its generation prompt in the last iteration of its loop.
  const size_t question_tail = stretches[answer - 1].bytes.end - stretches[answer - 1].content.end;
  if (prompt.empty() && question.content.end + question_tail < text.size()) {
    prompt = text.view().substr(question.content.end + question_tail);
  }
  // Without a prompt to go by, all is header but a last space, which tokenizers join to the next word.
  const size_t matched = matched_size(lead, prompt);
  const size_t size = matched > 0 ? matched : lead.find_last_not_of(' ') + 1;
  const size_t closing_end = reply.bytes.end > reply.content.end ? reply.bytes.end : reply.unclaimed_end;
  return {.header = std::string(lead.substr(0, size)),
          .closing = std::string(bytes_of(text, reply.content.end, closing_end)),
          .is_known = true};
}

std::vector<MessageSpan> find_message_spans(const ChatText& text) {
  std::vector<MessageSpan> spans;
  for (size_t at = 0, end = 0; at < text.size(); at = end) {
    end = run_end(text, at);
    const Origin origin = text.origin(at);
    if (origin.kind() == Origin::Kind::Content) spans.push_back({.bytes = {at, end}, .message = origin.message()});
  }
  return spans;
}

std::vector<ChatTurn> find_turns(jinja::Workspace& work, const ChatText& text, const AnswerFrame& frame,
                                 const ChatRequest& request) {
  const Json::Array& messages = *request.messages.get_if<Json::Array>();
  const std::vector<Stretch> stretches = find_stretches(text, messages.size());
  const TurnFinder finder(work, text, frame, request);
  std::vector<ChatTurn> turns(messages.size());
  for (size_t index = 0; index < messages.size(); ++index) {
    if (!stretches[index].bytes.empty()) turns[index] = finder.find(stretches[index], is_answer(messages[index]));
  }
  for (size_t index = 0; index < messages.size() && request.may_end_at_next_message; ++index) {
    if (!stretches[index].bytes.empty() && is_answer(messages[index]))
      finder.end_at_next_message(stretches[index], turns[index], turns);
  }
  return turns;
}

}  // namespace burnish
