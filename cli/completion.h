#pragma once

#include <string>
#include <string_view>

namespace burnish::cli {

/// A script with which bash, zsh or fish completes the verbs, their options and the honoured keys.
std::string completion_script(std::string_view shell);

}  // namespace burnish::cli
