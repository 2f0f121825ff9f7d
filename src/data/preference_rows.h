// The ways in which other trainers write preference data, under TRL's names.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "data/options.h"
#include "io/json_field.h"

namespace burnish {

/// "dpo" for a row with a better and a worse answer, "kto" for one with an answer and a label, and otherwise nothing.
std::string_view preference_method_of(const JsonField& row);

/// A list of messages, which may be a string of JSON.
Json::Array messages_in(const JsonField& field);

bool is_chat(const JsonField& field);

/// Whether the messages are a whole chat, rather than only the answer to one.
bool starts_a_chat(const Json::Array& messages, const ChatFormat& format);

struct PreferenceRow {
  Json columns;
  std::vector<std::string> sources;  ///< The columns of the given row from which the new ones were made.
};

/// Gives the row what it lacks of `prompt`, and of `chosen` and `rejected` or of `completion`, from the columns that
/// LlamaFactory, ms-swift and OpenAI have for them.
PreferenceRow with_usual_columns(const JsonField& row, bool is_paired);

}  // namespace burnish
