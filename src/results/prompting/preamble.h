// Lines before a chat template that make it write, in any program, what it wrote in training.
#pragma once

#include <string>
#include <string_view>

#include "io/json.h"

namespace burnish {

/// Gives these values to the variables that the template reads and its caller leaves out. They replace any that an
/// earlier call gave.
std::string with_defaults(std::string_view text, const Json::Object& variables);

/// Makes those values win over the caller's. llama.cpp passes `enable_thinking` whether or not its user does.
std::string with_fixed_defaults(std::string_view text);

/// Starts the text with `token`, after the defaults. If the template `is_bare`, its text starts with the first
/// message's content, which may bring that token itself.
std::string with_start(std::string_view text, std::string_view token, bool is_bare);
/// Whether the text comes from with_start.
bool has_start(std::string_view text);

}  // namespace burnish
