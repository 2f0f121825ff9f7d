// A chat template that writes what an instruction format or a text format wrote in training.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "data/options.h"

namespace burnish {

/// A Jinja literal with this value.
std::string jinja_literal(const Json& value);

/// What a chat's messages stand for. A chat has two texts, and a row may have three.
enum class InstructionRoles : uint8_t {
  Plain,                ///< No row has an input. The system message is the system text, and the user's the instruction.
  SystemIsInstruction,  ///< No row has a system text. The user's message is the input, or alone the instruction.
  UserHasBoth,          ///< The user's message runs from the format's first field to its last.
};

std::string template_of(const InstructionFormat& format, InstructionRoles roles);

/// Whether the two formats have the same text before their first field, and the same after their last.
bool formats_have_same_ends(const InstructionFormat& format);

/// A prompt that was tokenised with its answer has lost any last space to the answer's first token, and `drops_space`
/// does the same.
std::string template_of(const TextPreferenceFormat& format, bool drops_space);

}  // namespace burnish
