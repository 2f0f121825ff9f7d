#include "data/message_dialects.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "core/error.h"
#include "data/columns.h"

namespace burnish {
namespace {

bool says(const Json& object, std::string_view key, std::string_view text) {
  const Json* member = object.find(key);
  return member != nullptr && *member == Json(text);
}

Json say(std::string_view role, Json content) { return Json::Object{{"role", role}, {"content", std::move(content)}}; }

void erase_member(Json& object, std::string_view key) {
  std::erase_if(*object.get_if<Json::Object>(), [&](const auto& member) { return member.first == key; });
}

void add_call(Json& message, Json function, const Json* id = nullptr) {
  Json call = Json::Object{{"type", "function"}, {"function", std::move(function)}};
  if (id != nullptr) call.set("id", *id);
  auto& members = *message.get_if<Json::Object>();
  const auto calls = std::ranges::find(members, "tool_calls", [](const auto& member) { return member.first; });
  if (calls != members.end() && calls->second.get_if<Json::Array>() != nullptr) {
    calls->second.get_if<Json::Array>()->push_back(std::move(call));
  } else {
    message.set("tool_calls", Json::Array(1, call));
  }
}

/// Its API takes each name in two spellings.
std::optional<Json> gemini_image(const JsonField& part) {
  const auto either = [](const JsonField& field, std::string_view camel, std::string_view snake) {
    return field[field[camel] ? camel : snake];
  };
  const JsonField held = either(part, "inlineData", "inline_data");
  const JsonField data = held ? held : either(part, "fileData", "file_data");
  if (!either(data, "mimeType", "mime_type").string_or("").starts_with("image/")) return std::nullopt;
  const JsonField image = held ? data["data"] : either(data, "fileUri", "file_uri");
  return Json::Object{{"type", "image"}, {held ? "base64" : "url", image.string()}};
}

/// Gemini's `parts`, as a content of Anthropic's blocks.
Json from_gemini(const JsonField& given) {
  Json::Array blocks;
  for (const JsonField& part : given["parts"].items()) {
    if (const JsonField call = part["functionCall"]) {
      const Json input = call["args"] ? call["args"].json() : Json::Object{};
      blocks.emplace_back(Json::Object{{"type", "tool_use"}, {"name", call["name"].string()}, {"input", input}});
    } else if (const JsonField result = part["functionResponse"]) {
      blocks.emplace_back(Json::Object{{"type", "tool_result"}, {"content", result["response"].json()}});
    } else if (const std::optional<Json> image = gemini_image(part)) {
      blocks.push_back(*image);
    } else {
      if (!part["text"]) part.reject("holds no text, image, call or result, and only those are supported; remove it");
      const bool is_thought = part["thought"].boolean_or(false);
      blocks.emplace_back(Json::Object{{"type", is_thought ? "thinking" : "text"}, {"text", part["text"].string()}});
    }
  }
  Json message = given.json();
  if (says(message, "role", "model")) message.set("role", "assistant");
  message.set("content", std::move(blocks));
  return message;
}

class Rewriter {
 public:
  explicit Rewriter(std::string_view thinking_key) : thinking_key_(thinking_key) {}

  void add(const JsonField& given) {
    if (!given.is<Json::Object>()) return messages_.push_back(given.json());
    if (!given["role"] && given["assistant"] && (given["human"] || given["user"])) {
      messages_.push_back(say("user", given[given["human"] ? "human" : "user"].json()));
      return messages_.push_back(say("assistant", given["assistant"].json()));
    }
    if (says(given.json(), "role", "tool_call")) return add_call_message(given);
    if (given["parts"].is<Json::Array>() && !given["content"]) {
      const Json blocks = from_gemini(given);
      return add(given.holding(blocks));
    }
    if (given["tool_responses"].is<Json::Array>() && !given["tool_responses"].items().empty())
      return add_with_results(given);
    Json message = given.json();
    if (given["function_call"].is<Json::Object>()) {
      add_call(message, given["function_call"].json());
      erase_member(message, "function_call");
    }
    if (given["refusal"].is<std::string>() && (!given["content"] || is_blank_cell(given["content"].json())))
      message.set("content", given["refusal"].json());
    if (given["content"].is<Json::Array>() && !take_blocks(given["content"], message)) return;
    messages_.push_back(std::move(message));
  }

  Json::Array finish() { return std::move(messages_); }

 private:
  /// The calls, their results and the text each become messages, so that the results are not trained.
  void add_with_results(const JsonField& given) {
    Json calls = given.json();
    erase_member(calls, "tool_responses");
    Json text = calls;
    if (given["tool_calls"]) {
      calls.set("content", "");
      add(given.holding(calls));
      for (const std::string_view key : {std::string_view("tool_calls"), std::string_view("reasoning"), thinking_key_})
        erase_member(text, key);
    }
    for (const JsonField& result : given["tool_responses"].items()) {
      messages_.push_back(say("tool", result["response"].json()));
      if (!result["name"]) continue;
      messages_.back().set("name", result["name"].string());
      messages_.back().set("tool_call_id", "");  // Without any, it would match each call that has none.
    }
    if (given["content"] && !is_blank_cell(given["content"].json())) add(given.holding(text));
  }

  /// A call with a mark of its own, such as `loss`, stays apart from the text before it.
  void add_call_message(const JsonField& given) {
    const bool is_plain = given.members().size() == 2;
    if (!is_plain || messages_.empty() || !says(messages_.back(), "role", "assistant")) {
      messages_.push_back(given.json());
      messages_.back().set("role", "assistant");
      messages_.back().set("content", "");
    }
    add_call(messages_.back(), unquoted(given["content"]));
  }

  /// Leaves only the other parts in the content. Returns false if the message was nothing but tools' results.
  bool take_blocks(const JsonField& content, Json& message) {
    const size_t before = messages_.size();
    Json::Array rest;
    std::string reasoning;
    for (const JsonField& block : content.items()) {
      const Json& json = block.json();
      if (says(json, "type", "reasoning") || says(json, "type", "thinking")) {
        reasoning += block[block["thinking"] ? "thinking" : block["text"] ? "text" : "value"].string();
      } else if (says(json, "type", "refusal")) {
        rest.push_back(block["refusal"].json());
      } else if (says(json, "type", "tool_call")) {
        add_call(message, unquoted(block["value"]));
      } else if (says(json, "type", "tool_use")) {
        add_call(message, Json::Object{{"name", block["name"].string()}, {"arguments", block["input"].json()}},
                 json.find("id"));
      } else if (says(json, "type", "tool_result")) {
        messages_.push_back(say("tool", block["content"] ? block["content"].json() : ""));
        if (block["tool_use_id"]) messages_.back().set("tool_call_id", block["tool_use_id"].json());
      } else {
        rest.push_back(json);
      }
    }
    if (!reasoning.empty()) message.set(thinking_key_, std::move(reasoning));
    const bool has_more = !rest.empty() || messages_.size() == before;
    if (!content.items().empty()) message.set("content", std::move(rest));
    return has_more;
  }

  std::string_view thinking_key_;
  Json::Array messages_;
};

}  // namespace

Json unquoted(const JsonField& field) {
  if (!field.is<std::string>()) return field.json();
  if (field.string().empty()) return {};
  try {
    return parse_json(field.string(), "");
  } catch (const InputError&) {
    field.reject("is a string that does not hold valid JSON; correct it");
  }
}

Json in_usual_dialect(const JsonField& messages, std::string_view thinking_key) {
  Rewriter rewriter(thinking_key);
  for (const JsonField& message : messages.items()) rewriter.add(message);
  return rewriter.finish();
}

bool is_gemini_chat(const JsonField& row) {
  const auto* messages = row["contents"] ? row["contents"].json().get_if<Json::Array>() : nullptr;
  return messages != nullptr && !messages->empty() && messages->front().find("parts") != nullptr;
}

Json::Array history_messages(const JsonField& history) {
  if (!history || is_blank_cell(history.json())) return {};
  const Json list = unquoted(history);
  Json::Array messages;
  for (const JsonField& exchange : history.holding(list).items()) {
    if (exchange.is<Json::Object>()) {
      messages.push_back(exchange.json());
      continue;
    }
    const std::vector<JsonField> pair = exchange.items();
    if (pair.size() != 2) exchange.reject("must hold a question and its answer; correct it");
    messages.push_back(say("user", cell_text(pair[0])));
    messages.push_back(say("assistant", cell_text(pair[1])));
  }
  return messages;
}

}  // namespace burnish
