// The names and the cells of a row's columns.
#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/options.h"
#include "io/json_field.h"

namespace burnish {

using Names = std::span<const std::string_view>;

// What other trainers and published data sets call the parts of a sample, the likeliest name first.
inline constexpr std::string_view kChatColumns[] = {"messages", "conversations", "conversation"};
inline constexpr std::string_view kSystemColumns[] = {"system", "system_prompt", "system_message", "system_instruction",
                                                      "systeminstruction"};
inline constexpr std::string_view kQuestionColumns[] = {"instruction", "question", "query", "prompt", "problem"};
inline constexpr std::string_view kInputColumns[] = {"input", "inputs", "context", "input_text"};
inline constexpr std::string_view kSourceColumns[] = {"contexts",  "passage", "passages", "document",
                                                      "documents", "options", "choices"};
inline constexpr std::string_view kReasoningColumns[] = {"reasoning_content", "thinking", "reasoning", "complex_cot",
                                                         "cot"};
inline constexpr std::string_view kAnswerColumns[] = {"output",     "response", "solution", "answer",
                                                      "completion", "target",   "targets"};
inline constexpr std::string_view kLabelColumns[] = {"label", "kto_tag"};

inline bool is_among(std::string_view name, Names names) { return std::ranges::count(names, name) > 0; }

/// Whether a column of this name says something about a sample, and so is no part of it.
bool is_metadata(std::string_view column);

/// The columns that a format may read, by which a table's header is found.
std::vector<std::string> columns_of(const RowFormat& format);

/// The row's own spelling of the first of `names` that it has and that is not blank, or else an empty name.
std::string find_column(const JsonField& row, Names names);

/// Whether the row has SQuAD's `answers`, of which `{answers.text.0}` is the first.
bool has_squad_answers(const JsonField& row);

/// "`a`, `b` and more".
std::string list_columns(const JsonField& row);

/// Null, white space, or a list or an object with nothing in it, which a table spells as text.
bool is_blank_cell(const Json& cell);

/// A string as it is, and a number or a truth value as it is written. Refuses anything else.
std::string cell_text(const JsonField& cell);

/// The same, but `fallback` for a missing or null cell.
std::string cell_text_or(const JsonField& cell, std::string_view fallback = {});

/// True, false, 1 or 0, also as a table's text. Nothing for any other value.
std::optional<bool> truth_of(const Json& cell);

}  // namespace burnish
