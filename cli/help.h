#pragma once

#include <string>

#include "verbs.h"

namespace burnish::cli {

std::string program_help();

std::string verb_help(const Verb& verb);

/// The tables of docs/configuration.md.
std::string keys_as_markdown();

}  // namespace burnish::cli
