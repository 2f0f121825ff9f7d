// A message is masked if `weight`, `train`, `training`, `trainable`, `loss`, `loss_weight`, `loss_scale`, `loss_mask`
// or `step_loss_mask` is 0 or false, or by `label: false` or `masked: true`. The property that
// `message_field_training_detail` names lists stretches, as {"begin_offset": 12, "end_offset": 24, "train": true}.
#include "data/conversation.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <string_view>
#include <utility>

#include "core/error.h"
#include "data/columns.h"
#include "data/losses.h"
#include "data/message_dialects.h"
#include "io/text_decoding.h"
#include "text/trimming.h"

namespace burnish {
namespace {

constexpr std::string_view kUsualRoles[] = {"system", "developer", "user", "assistant", "tool", "ipython"};

/// A tool or a tool call, with the member `key` of its function unquoted.
Json with_unquoted(const JsonField& entry, std::string_view key) {
  entry.members();  // Refuses anything but an object.
  const bool is_wrapped = entry["function"].is<Json::Object>();
  const JsonField function = is_wrapped ? entry["function"] : entry;
  if (!function[key].is<std::string>()) return entry.json();
  Json value = unquoted(function[key]);
  Json inner = function.json();
  inner.set(key, value.is_null() ? Json(Json::Object{}) : std::move(value));
  if (!is_wrapped) return inner;
  Json outer = entry.json();
  outer.set("function", std::move(inner));
  return outer;
}

/// A list of tools or tool calls, or null if there is none.
Json read_functions(const JsonField& field, std::string_view key) {
  if (!field) return {};
  const Json value = unquoted(field);
  if (value.is_null()) return {};
  Json::Array functions;
  for (const JsonField& entry : field.holding(value).items()) {
    const Json function = unquoted(entry);
    const JsonField given = entry.holding(function);
    if (!given["functionDeclarations"]) {
      functions.push_back(with_unquoted(given, key));
      continue;
    }
    for (const JsonField& declared : given["functionDeclarations"].items())  // Gemini's.
      functions.emplace_back(Json::Object{{"type", "function"}, {"function", with_unquoted(declared, key)}});
  }
  return functions.empty() ? Json() : Json(std::move(functions));
}

std::string role_for(std::string_view name, const ChatFormat& format) {
  for (const auto& [role, names] : format.roles) {
    if (std::ranges::count(names, name) > 0) return role;
  }
  const std::string lower = is_among(name, kUsualRoles) ? std::string(name) : plain_word(name);
  if (lower == "human") return "user";
  if (lower == "gpt") return "assistant";
  if (lower == "observation" || lower == "tool_response" || lower == "function") return "tool";
  return is_among(lower, kUsualRoles) ? lower : std::string(name);
}

/// The data's name for a property of a message. ShareGPT's name serves if the message has only that.
std::string_view key_for(const JsonField& message, const ChatFormat& format, std::string_view property,
                         std::string_view sharegpt) {
  for (const auto& [target, key] : format.message_property_mappings) {
    if (target == property) return key;
  }
  return message[property].is_missing() && !message[sharegpt].is_missing() ? sharegpt : property;
}

bool is_list_of_parts(const JsonField& content) {
  return content.is<Json::Array>() && std::ranges::all_of(*content.json().get_if<Json::Array>(), [](const Json& part) {
           return part.find("type") != nullptr &&
                  (part.find("text") != nullptr || text_member(part, "type") == "text" ||
                   text_member(part, "type").starts_with("image") || is_image_part(part));
         });
}

bool is_structured_result(const JsonField& content, std::string_view role) {
  const bool is_structured = content.is<Json::Object>() || (content.is<Json::Array>() && !is_list_of_parts(content));
  return is_structured && (role == "tool" || role == "ipython");
}

/// ShareGPT writes calls as a turn of their own, whose value is the JSON of one call or of a list of them.
Json read_calls(const JsonField& content) {
  const Json value = unquoted(content);
  const JsonField given = content.holding(value);
  Json::Array calls;
  for (const JsonField& call : given.is<Json::Array>() ? given.items() : std::vector{given}) {
    call["name"].string();  // Refuses anything else.
    calls.emplace_back(Json::Object{{"type", "function"}, {"function", with_unquoted(call, "arguments")}});
  }
  return calls;
}

struct Message {
  Json json;
  std::vector<PartlyTrained> partly_trained;
  bool drops_text = false;

  void set_text(std::string_view key, MessageText text) {
    json.set(key, text.text);
    if (text.masked) partly_trained.push_back({.is_reasoning = key != "content", .text = std::move(text)});
  }
};

/// All but the role and the content, under the template's names.
void add_properties(const JsonField& given, const ChatFormat& format, Message& message) {
  const std::string_view role_key = key_for(given, format, "role", "from");
  const std::string_view content_key = key_for(given, format, "content", "value");
  for (const auto& [key, value] : *given.json().get_if<Json::Object>()) {
    const auto mapping =
        std::ranges::find(format.message_property_mappings, key, [](const auto& pair) { return pair.second; });
    std::string name = mapping == format.message_property_mappings.end() ? key : mapping->first;
    if (key == format.field_thinking) name = format.template_thinking_key;
    if (key == role_key || key == content_key || name == "role" || name == "content") continue;
    if (name == format.template_thinking_key && given[key].is<Json::Array>()) {
      message.set_text(name, read_message_text(given[key]));
    } else if (Json property = name == "tool_calls" ? read_functions(given[key], "arguments") : value;
               !property.is_null()) {
      message.json.get_if<Json::Object>()->emplace_back(std::move(name), std::move(property));
    }
  }
}

/// A content as a list of text parts and image parts, which templates may write otherwise than one text. `before` are
/// the images that Ollama's format gives beside it.
Json::Array read_parts(const JsonField& content, const std::vector<GivenImage>& before) {
  Json::Array parts;
  for (const auto& [text, is_base64] : before)
    parts.emplace_back(Json::Object{{"type", "image"}, {is_base64 ? "base64" : "image", text}});
  for (const JsonField& part : one_or_many(content)) {
    if (is_image_part(part.json())) {
      if (part["text"] && !is_blank_cell(part["text"].json()))
        part.reject("has an image and a text; give each a part of its own");
      parts.emplace_back(part.json()).set("type", "image");
      continue;
    }
    MessageText text = part.is<Json::Object>() ? read_part_text(part) : MessageText{.text = cell_text(part)};
    if (text.masked)
      part.reject("says whether it is trained, in a message with images; mark the whole message instead");
    parts.emplace_back(Json::Object{{"type", "text"}, {"text", std::move(text.text)}});
  }
  return parts;
}

std::vector<GivenImage> images_beside(const JsonField& message, const EncoderContext& context) {
  std::vector<GivenImage> images;
  for (const std::string_view key : kImageColumns) {
    if (context.options.reads_as_format_1 || context.may_drop(key)) continue;
    std::ranges::move(images_in_cell(message[key]), std::back_inserter(images));
  }
  return images;
}

Message read_message(const JsonField& given, const ChatFormat& format, const EncoderContext& context) {
  const JsonField speaker = given[key_for(given, format, "role", "from")];
  const JsonField content = given[key_for(given, format, "content", "value")];
  if (speaker.string_or("").empty())
    speaker.reject("is missing or empty; add it, or name it in `message_property_mappings`");
  const std::string role = role_for(speaker.string(), format);
  if (role == "function_call") {
    Message call{.json = Json::Object{{"role", "assistant"}, {"content", ""}}};
    add_properties(given, format, call);
    call.json.set("tool_calls", read_calls(content));
    return call;
  }

  Message message{.json = Json::Object{{"role", role}}};
  std::optional<Reasoning> reasoning;
  const std::string& named = format.message_field_training_detail;
  const std::string_view details = named.empty() ? std::string_view("train_detail") : named;
  std::vector<GivenImage> beside;
  if (is_structured_result(content, role)) {
    message.json.set("content", content.json());
  } else if (beside = images_beside(given, context); !beside.empty() || (content && has_image_part(content.json()))) {
    if (given[details])
      given[details].reject("counts characters in a message with images; mark the whole message instead");
    message.json.set("content", read_parts(content, beside));
  } else {
    MessageText text = read_message_text(content);
    if (given[details]) apply_training_details(given[details], text);
    if (format.split_thinking && role == "assistant") reasoning = take_reasoning(text.text);
    if (reasoning && text.masked)
      content.reject("is only partly trained, so `split_thinking` cannot split it; split it in the data");
    message.set_text("content", std::move(text));
  }
  add_properties(given, format, message);
  if (!beside.empty())
    std::erase_if(*message.json.get_if<Json::Object>(),
                  [](const auto& member) { return is_among(member.first, kImageColumns); });
  if (reasoning) {
    message.json.set(format.template_thinking_key, reasoning->text);
    message.drops_text = reasoning->drops_text;
  }
  if (!content && beside.empty() && message.json.find("tool_calls") == nullptr &&
      message.json.find(format.template_thinking_key) == nullptr) {
    content.reject(
        "is missing or null in a message with no tool call; add it, or name it in `message_property_mappings`");
  }
  return message;
}

const std::string& role_of(const Json& message) { return *message.find("role")->get_if<std::string>(); }

/// A message's own choice: its flag, or else true if it says which of its stretches to train.
std::optional<bool> training_flag(const JsonField& given, const Message& message, const ChatFormat& format) {
  const std::string& key = format.message_field_training;
  if (!key.empty() && given[key]) return read_training_flag(given[key]);
  return message.partly_trained.empty() ? std::nullopt : std::optional(true);
}

/// Whether a message that would be trained has a mark against that. Any other weight than 0 or 1 is a loss; a user who
/// accepts it has a message trained if its weight is positive.
bool is_marked_off(const JsonField& given, const ChatFormat& format, const EncoderContext& context) {
  const auto mark_of = [&](std::string_view key) {
    const Json* mark = given.json().find(key);
    return mark != nullptr && !mark->is_null() && key != format.message_field_training ? mark : nullptr;
  };
  for (const std::string_view key : {"masked", "mask"}) {
    if (const Json* mark = mark_of(key); mark != nullptr && truth_of(*mark).value_or(false)) return true;
  }
  for (const std::string_view key : {"label", "trainable", "loss_mask", "step_loss_mask"}) {
    const Json* mark = mark_of(key);
    // Any other `label` is a class.
    if (mark != nullptr && (key == "label" ? *mark == Json(false) : !truth_of(*mark).value_or(true))) return true;
  }
  return std::ranges::any_of(kTrainingMarks, [&](std::string_view key) {
    const Json* mark = mark_of(key);
    if (mark == nullptr) return false;
    if (const std::optional<bool> truth = truth_of(*mark)) return !*truth;
    refuse_loss(context, key,
                fmt::format("a message has `{}` {:.20}, and Burnish can only train or mask it", key, mark->dump()),
                "make that 1 or 0");
    return mark->dump().starts_with('-');
  });
}

/// ms-swift cuts one answer into several messages, to give each stretch its own mark.
void refuse_cut_answer(const JsonField& before, const JsonField& given, const EncoderContext& context) {
  const auto is_text_answer = [](const JsonField& message) {
    return text_member(message.json(), "role") == "assistant" && !message["tool_calls"];
  };
  if (!is_text_answer(before) || !is_text_answer(given)) return;
  for (const std::string_view mark : {"loss", "loss_scale"}) {
    if (!before[mark] && !given[mark]) continue;
    refuse_loss(
        context, mark,
        fmt::format("`{}` cuts an answer into two messages, so the model would learn to stop between them", mark),
        "join them; `content` may be a list of parts, each with its `text` and `train`");
  }
}

/// An unknown speaker who replies to the user is most likely the model.
void check_roles(Conversation& conversation, const ChatFormat& format, const EncoderContext& context) {
  static const ChatFormat usual;
  const Json::Array& messages = *conversation.messages.get_if<Json::Array>();
  for (size_t i = 0; i < messages.size(); ++i) {
    const std::string& role = role_of(messages[i]);
    if (conversation.is_trained[i] || is_among(role, kUsualRoles) || context.may_drop(role)) continue;
    const std::string problem = fmt::format("a message has the unusual role `{}` and is not trained", role);
    const std::string remedy =
        fmt::format("if it is an answer, set `roles: {{assistant: [{}]}}` under `type: chat_template`", role);
    const bool is_reply = i > 0 && role_of(messages[i - 1]) == "user" &&
                          (i + 1 == messages.size() || role_of(messages[i + 1]) != "assistant");
    const bool is_chosen = format.roles_to_train != usual.roles_to_train || !format.message_field_training.empty();
    if (is_reply && !is_chosen && format.field_prompt.empty()) refuse_loss(context, role, problem, remedy);
    conversation.warnings.push_back(fmt::format("{}; {}", problem, remedy));
  }
}

/// The column that the config names or, if it names none and the row lacks the usual one, another usual one.
std::string column_for(const JsonField& row, const std::string& named, Names usual) {
  const std::string other = named == usual.front() && !row[named] ? find_column(row, usual) : "";
  return other.empty() ? named : other;
}

/// Gemini's format has it in `parts`.
std::string system_text(const JsonField& cell) {
  return cell.is<Json::Object>() && cell["parts"] ? read_message_text(cell["parts"]).text : cell_text_or(cell);
}

Json read_messages(const JsonField& column, const ChatFormat& format, Conversation& conversation) {
  const Json list = unquoted_messages(column);
  Json messages = in_usual_dialect(column.holding(list), format.field_thinking);
  if (messages != list) conversation.is_revised = true;
  return messages;
}

/// A chat that ends with a question may have its answer in a column, as a text or as messages.
Json answer_beside(const JsonField& row, const std::vector<JsonField>& messages, const ChatFormat& format,
                   const EncoderContext& context, Conversation& conversation) {
  const bool is_open = format.field_prompt.empty() && !context.options.reads_as_format_1 && !messages.empty() &&
                       role_of_message(messages.back().json(), format) == "user";
  const std::string name = is_open ? find_column(row, kAnswerColumns) : "";
  if (name.empty() || name == format.field_messages || context.may_drop(name)) return Json::Array{};
  conversation.read_columns.push_back(name);
  if (holds_messages(row[name])) return read_messages(row[name], format, conversation);
  return Json::Array(1, Json::Object{{std::string(key_for(row, format, "role", "role")), "assistant"},
                                     {std::string(key_for(row, format, "content", "content")), cell_text(row[name])}});
}

/// Takes the data's messages, before any is renamed or dropped.
std::vector<std::string> find_idle_settings(const JsonField& row, const std::vector<JsonField>& messages,
                                            const ChatFormat& format) {
  std::vector<std::string> idle;
  const auto check = [&](std::string_view key, std::string_view name, bool is_found) {
    if (is_found) return;
    std::string setting = fmt::format("`{}: {}`", key, name);
    if (std::ranges::count(idle, setting) == 0) idle.push_back(std::move(setting));
  };
  const auto has_property = [&](std::string_view name) {
    return std::ranges::any_of(messages, [&](const JsonField& message) { return !message[name].is_missing(); });
  };
  const auto has_role = [&](std::string_view name) {
    return std::ranges::any_of(messages, [&](const JsonField& message) {
      return role_for(message[key_for(message, format, "role", "from")].string(), format) == role_for(name, format);
    });
  };
  static const ChatFormat usual;
  check("field_tools", format.field_tools, format.field_tools == usual.field_tools || row[format.field_tools]);
  check("field_system", format.field_system, format.field_system == usual.field_system || row[format.field_system]);
  check("field_images", format.field_images,
        format.field_images.empty() || !image_column_of(row, format.field_images).empty());
  check("field_thinking", format.field_thinking,
        format.field_thinking == usual.field_thinking || has_property(format.field_thinking));
  check("message_field_training", format.message_field_training,
        format.message_field_training.empty() || has_property(format.message_field_training));
  check("message_field_training_detail", format.message_field_training_detail,
        format.message_field_training_detail.empty() || has_property(format.message_field_training_detail));
  for (const auto& [property, name] : format.message_property_mappings) {
    check("message_property_mappings", name, has_property(name));
  }
  if (format.roles_to_train != usual.roles_to_train) {
    for (const std::string& role : format.roles_to_train) check("roles_to_train", role, has_role(role));
  }
  return idle;
}

}  // namespace

std::optional<size_t> Conversation::last_answer() const {
  const Json::Array& list = *messages.get_if<Json::Array>();
  for (size_t index = list.size(); index-- > 0;) {
    if (role_of(list[index]) == "assistant") return index;
  }
  return std::nullopt;
}

std::string_view text_member(const Json& object, std::string_view key) {
  const Json* member = object.find(key);
  const std::string* text = member != nullptr ? member->get_if<std::string>() : nullptr;
  return text != nullptr ? std::string_view(*text) : "";
}

Json unquoted_messages(const JsonField& column) {
  Json list = unquoted(column);
  const std::vector<JsonField> messages = column.holding(list).items();
  for (size_t i = 0; i < messages.size(); ++i) {
    if (messages[i].is<std::string>() && trimmed(messages[i].string()).starts_with('{'))
      (*list.get_if<Json::Array>())[i] = unquoted(messages[i]);
  }
  return list;
}

std::string role_of_message(const Json& message, const ChatFormat& format) {
  if (message.get_if<Json::Object>() == nullptr) return "";
  const JsonField given(message, "");
  const JsonField speaker = given[key_for(given, format, "role", "from")];
  return speaker.is<std::string>() ? role_for(speaker.string(), format) : "";
}

bool is_same_message(const Json& one, const Json& other, const ChatFormat& format) {
  const std::string role = role_of_message(one, format);
  if (role.empty() || role != role_of_message(other, format)) return false;
  const auto said_in = [&](const Json& message) {
    const auto member = [&](std::string_view key) {
      return message.find(key) != nullptr ? *message.find(key) : Json();
    };
    return std::pair(member(key_for(JsonField(message, ""), format, "content", "value")), member("tool_calls"));
  };
  return said_in(one) == said_in(other);
}

bool lacks_answer(const JsonField& row) {
  const std::string column = find_column(row, kChatColumns);
  if (column.empty() || !holds_messages(row[column])) return false;
  const Json messages = unquoted_messages(row[column]);
  return std::ranges::all_of(*messages.get_if<Json::Array>(), [](const Json& message) {
    const std::string role = role_of_message(message, {});
    return role == "system" || role == "user";
  });
}

bool holds_messages(const JsonField& field) {
  if (!field.is<Json::Array>() && !(field.is<std::string>() && trimmed(field.string()).starts_with('['))) return false;
  try {
    const Json list = unquoted_messages(field);
    const Json::Array& messages = *list.get_if<Json::Array>();
    return !messages.empty() && std::ranges::all_of(messages, [](const Json& message) {
      return message.find("role") != nullptr || (message.find("from") != nullptr && message.find("value") != nullptr);
    });
  } catch (const InputError&) {
    return false;  // Text that happens to start with a bracket.
  }
}

std::string read_image_column(const JsonField& row, const ChatFormat& format, const EncoderContext& context) {
  if (!format.field_images.empty()) return image_column_of(row, format.field_images);
  if (context.options.reads_as_format_1) return "";
  for (const std::string_view& name : kImageColumns) {
    if (std::string column = find_column(row, {&name, 1}); !column.empty() && !context.may_drop(name)) return column;
  }
  return "";
}

Conversation read_conversation(const JsonField& row, const ChatFormat& format, const EncoderContext& context) {
  constexpr std::string_view kToolColumns[] = {"tools", "functions"};
  const bool train_on_inputs = context.options.train_on_inputs;
  const JsonField column = row[format.field_messages];
  if (!column) {
    const auto* other = std::ranges::find_if(kChatColumns, [&](std::string_view name) { return bool{row[name]}; });
    column.reject(fmt::format("is missing; set the data set's `field_messages` to {}",
                              other == std::end(kChatColumns) ? "the column that holds the chat" : *other));
  }
  const std::string tools = column_for(row, format.field_tools, kToolColumns);
  Conversation conversation{
      .tools = read_functions(row[tools], "parameters"),
      .read_columns = {format.field_messages, format.field_prompt, tools, "chat_template_kwargs"}};
  if (const JsonField given = row["chat_template_kwargs"]; given && !is_blank_cell(given.json())) {
    const Json variables = unquoted(given);
    for (const auto& [name, value] : given.holding(variables).members()) {
      if (value) conversation.variables.emplace_back(name, value.json());
    }
  }
  Json::Array& messages = *conversation.messages.get_if<Json::Array>();
  const auto is_trained_role = [&](const Json& message) {
    const auto is_its_role = [&](const std::string& name) { return role_for(name, format) == role_of(message); };
    return train_on_inputs || std::ranges::any_of(format.roles_to_train, is_its_role);
  };
  const auto add = [&](Json message, bool is_trained) {
    conversation.is_trained.push_back(is_trained);
    messages.push_back(std::move(message));
  };

  const Json prompt =
      format.field_prompt.empty() ? Json(Json::Array{}) : read_messages(row[format.field_prompt], format, conversation);
  const Json list = read_messages(column, format, conversation);
  std::vector<JsonField> given_messages = row[format.field_prompt].holding(prompt).items();
  const size_t masked_count = train_on_inputs ? 0 : given_messages.size();
  std::ranges::copy(column.holding(list).items(), std::back_inserter(given_messages));
  const Json answer = answer_beside(row, given_messages, format, context, conversation);
  std::ranges::copy(column.holding(answer).items(), std::back_inserter(given_messages));
  for (size_t index = 0; index < given_messages.size(); ++index) {
    const JsonField& given = given_messages[index];
    Message message = read_message(given, format, context);
    if (index > 0) refuse_cut_answer(given_messages[index - 1], given, context);
    if (message.drops_text) {
      refuse_loss(context, "assistant",
                  "`split_thinking` drops the text before an answer's reasoning, or around its solution",
                  "move that text, or split the reasoning in the data");
    }
    const bool is_system = role_of(message.json) == "system";
    if (index == 0 && (!is_system || format.drop_system_message)) {
      const std::string& name =
          conversation.read_columns.emplace_back(column_for(row, format.field_system, kSystemColumns));
      if (is_system) continue;
      if (const std::string text = format.drop_system_message ? "" : system_text(row[name]); !text.empty()) {
        const Json system = Json::Object{{"role", "system"}, {"content", text}};
        add(system, is_trained_role(system));
        if (name != format.field_system) conversation.is_revised = true;
      }
    }
    const bool is_offered =
        index >= masked_count && training_flag(given, message, format).value_or(is_trained_role(message.json));
    const bool is_trained = is_offered && !is_marked_off(given, format, context);
    const std::string& speaker = given[key_for(given, format, "role", "from")].string();
    if (is_trained != is_offered || !message.partly_trained.empty() || speaker != plain_word(speaker) ||
        speaker == "function" || speaker == "tool_response")
      conversation.is_revised = true;
    for (PartlyTrained& text : message.partly_trained)
      conversation.partly_trained.emplace_back(std::move(text)).message = messages.size();
    add(std::move(message.json), is_trained);
  }
  if (tools != format.field_tools || !conversation.variables.empty()) conversation.is_revised = true;
  const std::string images = read_image_column(row, format, context);
  conversation.images =
      take_images(messages, images.empty() ? std::vector<GivenImage>() : images_in_cell(row[images]), images);
  if (!images.empty()) conversation.read_columns.push_back(images);
  check_roles(conversation, format, context);
  conversation.idle_settings = find_idle_settings(row, given_messages, format);
  return conversation;
}

}  // namespace burnish
