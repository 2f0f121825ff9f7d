#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/message_text.h"
#include "data/row_encoder.h"
#include "io/json_field.h"

namespace burnish {

/// A text of which only some stretches are trained.
struct PartlyTrained {
  size_t message = 0;
  bool is_reasoning = false;
  MessageText text;
};

/// A row's chat in the one shape that templates expect, whichever way the data spells it.
struct Conversation {
  /// Each has a `role`, text as `content`, tool arguments as objects, and no null member. The content of a message
  /// with images is a list of text parts and {"type": "image"}.
  Json messages = Json::Array{};
  Json tools;                              ///< A list, or null.
  std::vector<bool> is_trained;            ///< For each message.
  std::vector<std::string> idle_settings;  ///< As in EncodedRow.
  std::vector<std::string> warnings;       ///< Likewise.
  std::vector<std::string> read_columns;   ///< Likewise.
  std::vector<PartlyTrained> partly_trained;
  Json::Object variables;            ///< The row's own `chat_template_kwargs`.
  bool is_revised = false;           ///< As in PromptCounts.
  std::vector<GivenImage> images{};  ///< One for each image part, in order.

  std::optional<size_t> last_answer() const;
};

/// The member's string, or else an empty one.
std::string_view text_member(const Json& object, std::string_view key);

/// A list of messages. It may be a string of JSON, and so may each message.
Json unquoted_messages(const JsonField& column);

/// The template's name for the role of a message as the data has it. Empty if it has none.
std::string role_of_message(const Json& message, const ChatFormat& format);

/// Whether two messages as the data has them say the same, however they spell it.
bool is_same_message(const Json& one, const Json& other, const ChatFormat& format);

/// Whether the row has a chat, and nobody answers in it.
bool lacks_answer(const JsonField& row);

/// Whether it is a list of messages, or a string that spells one in JSON.
bool holds_messages(const JsonField& field);

/// The column that a chat takes its images from. Empty if there is none, or the data set does without it.
std::string read_image_column(const JsonField& row, const ChatFormat& format, const EncoderContext& context);

Conversation read_conversation(const JsonField& row, const ChatFormat& format, const EncoderContext& context);

}  // namespace burnish
