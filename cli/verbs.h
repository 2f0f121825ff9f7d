#pragma once

#include <span>
#include <string_view>

#include "arguments.h"
#include "console.h"

namespace burnish::cli {

struct Verb {
  std::string_view name;
  std::string_view operand;  ///< "CONFIG", "MODEL DATA", "PATH", choices such as "a|b", or nothing.
  std::string_view summary;
  std::span<const Option> options;
  void (*run)(const Arguments& arguments, Console& console) = nullptr;

  /// Whether config keys are among its options.
  bool takes_keys() const { return operand == "CONFIG" || operand == "MODEL DATA"; }
};

std::span<const Verb> verbs();

}  // namespace burnish::cli
