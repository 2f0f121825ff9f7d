#include "text/marked_messages.h"

#include <algorithm>
#include <cctype>

#include "core/error.h"
#include "text/jinja/unicode.h"

namespace burnish {
namespace {

using jinja::Member;
using jinja::Origin;
using jinja::Text;
using jinja::Value;

/// Calls `visit` with each <tag>, </tag> and /word.
template <typename Visit>
void for_markup_in(std::string_view text, Visit visit) {
  const auto is_in_word = [](unsigned char byte) { return std::isalnum(byte) != 0 || byte == '_' || byte == '|'; };
  for (size_t at = text.find_first_of("</"); at != std::string_view::npos; at = text.find_first_of("</", at)) {
    const size_t begin = at;
    at += text.substr(at).starts_with("</") ? 2 : 1;
    const size_t word = at;
    while (at < text.size() && is_in_word(text[at])) ++at;
    if (text[begin] == '<' && text.substr(at).starts_with('>')) ++at;
    if (at > word) visit(text.substr(begin, at - begin));
  }
}

}  // namespace

size_t count_visible(std::string_view text) {
  size_t count = 0;
  while (!text.empty()) {
    const auto byte = static_cast<unsigned char>(text[0]);
    const auto [character, size] = byte < 0x80 ? jinja::CodePoint{byte, 1} : jinja::first_code_point(text);
    if ((byte > ' ' && byte < 0x80) || !jinja::is_space(character)) ++count;
    text.remove_prefix(size);
  }
  return count;
}

Markup markup_in(std::string_view source) {
  Markup markup;
  for_markup_in(source, [&](std::string_view mark) { markup.emplace(mark); });
  return markup;
}

bool is_answer(const Json& message) {
  const Json* role = message.find("role");
  const std::string* name = role != nullptr ? role->get_if<std::string>() : nullptr;
  return name != nullptr && (*name == "assistant" || *name == "model");
}

MarkedMessages::MarkedMessages(jinja::Workspace& work, const Json& messages)
    : work_(work), messages_(messages.get_if<Json::Array>()) {
  if (messages_ == nullptr) refuse("the messages must be a list, but are {}", messages.kind());
  std::vector<Value> values;
  std::vector<Member> members;
  for (const Json& message : *messages_) {
    const size_t index = values.size();
    const auto* object = message.get_if<Json::Object>();
    if (object == nullptr) refuse("message {} must be an object, but is {}", index + 1, message.kind());
    const Origin content(Origin::Kind::Content, index);
    members.clear();
    for (const auto& [key, value] : *object) {
      members.push_back({.key = Text(key, content),
                         .value = key == "role" || key == "name"
                                      ? from_json(work, value, Origin(Origin::Kind::Label, index))
                                      : mark(value, {.message = index, .property = key},
                                             key == "tool_calls" ? Within::Call : Within::Value)});
    }
    values.push_back(make_dict(work, members, content));
  }
  value_ = make_list(work, values);
}

Text MarkedMessages::mark_text(std::string_view text, Source place) {
  place.text = text;
  sources_.push_back(place);
  return Text(text, Origin(Origin::Kind::Content, messages_->size() + sources_.size() - 1));
}

Value MarkedMessages::mark(const Json& json, const Source& place, Within within) {
  const Origin whole(Origin::Kind::Content, place.message);
  if (const auto* array = json.get_if<Json::Array>()) {
    std::vector<Value> items;
    items.reserve(array->size());
    for (const Json& item : *array) items.push_back(mark(item, place, within));
    return make_list(work_, items, jinja::List::Kind::List, whole);
  }
  if (const auto* object = json.get_if<Json::Object>()) {
    std::vector<Member> members;
    members.reserve(object->size());
    for (const auto& [key, value] : *object) {
      const bool may_name_part = key == "type" && within == Within::Value;
      if (may_name_part &&
          (is_answer((*messages_)[place.message]) || value == Json("text") || value == Json("image"))) {
        members.push_back({Text(key, whole), from_json(work_, value, whole)});  // It names a part, and says nothing.
        continue;
      }
      const bool is_shown = within == Within::Call && (key == "name" || key == "arguments");
      members.push_back({within == Within::Arguments ? mark_text(key, place) : Text(key, whole),
                         mark(value, place, is_shown ? Within::Arguments : within)});
    }
    return make_dict(work_, members, whole);
  }
  const auto* text = json.get_if<std::string>();
  return text != nullptr && within != Within::Call ? mark_text(*text, place) : from_json(work_, json, whole);
}

Origin MarkedMessages::by_message(Origin origin) const {
  if (!origin.has_message() || origin.message() < messages_->size()) return origin;
  return {origin.kind(), sources_[origin.message() - messages_->size()].message};
}

std::vector<Omission> MarkedMessages::omissions(const Text& text, const std::vector<ChatTurn>& turns,
                                                const Markup& markup) const {
  std::vector<size_t> written(sources_.size());
  for (size_t at = 0, end = 0; at < text.size(); at = end) {
    const Origin origin = text.origin(at);
    while (end < text.size() && text.origin(end) == origin) ++end;
    if (origin.kind() != Origin::Kind::Content || origin.message() < messages_->size()) continue;
    const size_t source = origin.message() - messages_->size();
    const size_t message = sources_[source].message;
    const ByteRange body = turns[message].body;
    if ((at >= body.begin && at < body.end) || !is_answer((*messages_)[message]))
      written[source] += count_visible(text.view().substr(at, end - at));
  }

  std::vector<Omission> omissions;
  for (size_t i = 0; i < sources_.size(); ++i) {
    const auto& [message, property, given] = sources_[i];
    size_t needed = count_visible(given);
    if (written[i] >= needed) continue;
    for_markup_in(given, [&](std::string_view mark) { needed -= markup.contains(mark) ? mark.size() : 0; });
    if (written[i] >= needed) continue;
    if (omissions.empty() || omissions.back().message != message || omissions.back().property != property)
      omissions.push_back({.message = message, .property = std::string(property)});
    omissions.back().characters += needed - written[i];
  }
  return omissions;
}

}  // namespace burnish
