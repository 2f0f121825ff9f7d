// A chat template that writes what an instruction format or a text format wrote in training.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "data/options.h"
#include "data/prompt_counts.h"

namespace burnish {

/// A Jinja literal with this value.
std::string jinja_literal(const Json& value);

/// A chat has two texts where such a row may have three. If rows have inputs and no system texts of their own, the
/// system message is the instruction and the user's the input. Otherwise the user's is the instruction, and its
/// property `input` any input.
std::string template_of(const InstructionFormat& format, bool system_is_instruction);

/// A prompt that was tokenised with its answer has lost any last space to the answer's first token, and `drops_space`
/// does the same.
std::string template_of(const TextPreferenceFormat& format, bool drops_space);

}  // namespace burnish
