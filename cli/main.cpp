#include <algorithm>
#include <cstdlib>
#include <new>

#include <fmt/core.h>

#include "burnish/commands.h"
#include "help.h"
#include "signals.h"
#include "verbs.h"

namespace burnish::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kBadInput = 2;

bool asks_for_help(const std::string& word) { return word == "--help" || word == "-h"; }

void run(std::span<const std::string> words, Console& console) {
  if (words.empty()) throw InputError("the command is missing\n\n" + program_help());
  if (asks_for_help(words[0]) || words[0] == "help") {
    console.print(program_help());
    return;
  }
  if (words[0] == "--version") {
    console.print(fmt::format("burnish {}\n", version()));
    return;
  }
  const auto verb = std::ranges::find(verbs(), with_underscores(words[0]),
                                      [](const Verb& known) { return with_underscores(known.name); });
  if (verb == verbs().end()) throw InputError(fmt::format("there is no command `{}`\n\n{}", words[0], program_help()));
  if (std::ranges::any_of(words, asks_for_help)) {
    console.print(verb_help(*verb));
    return;
  }
  verb->run(Arguments(words.subspan(1), verb->options), console);
}

}  // namespace
}  // namespace burnish::cli

int main(int argc, char** argv) {
  using namespace burnish::cli;
  handle_signals();
  Console console;
  try {
    run(std::vector<std::string>(argv + 1, argv + argc), console);
    return signal_status().value_or(EXIT_SUCCESS);
  } catch (const burnish::InputError& error) {
    console.print_error(error);
    return kBadInput;
  } catch (const burnish::Error& error) {
    console.print_error(error);
    return kFailed;
  } catch (const std::bad_alloc&) {
    console.print_error("this machine is out of memory");
    return kFailed;
  } catch (const std::exception& error) {
    console.print_error(error.what());
    return kFailed;
  }
}
