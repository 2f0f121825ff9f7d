#include "inference.h"

#include <algorithm>
#include <iostream>
#include <utility>

#include <unistd.h>

#include "burnish/chat.h"
#include "side_by_side.h"
#include "signals.h"

namespace burnish::cli {
namespace {

constexpr int kWidthWithoutTerminal = 100;

ChatOptions options_of(const Arguments& arguments) {
  if (arguments.is_on("compare") && arguments.is_on("base")) throw InputError("--compare includes --base; remove one");
  ChatOptions options{.system = arguments.text("system").value_or(""),
                      .raw = arguments.is_on("raw"),
                      .context = arguments.integer("context", 0)};
  if (arguments.is_on("compare")) options.models = ChatOptions::Models::Both;
  if (arguments.is_on("base")) options.models = ChatOptions::Models::Base;
  AnswerOptions& answer = options.answer;
  answer.max_new_tokens = arguments.integer("max_new_tokens", answer.max_new_tokens);
  if (const auto stop = arguments.text("stop")) answer.stop = {*stop};
  answer.sampling = {.temperature = arguments.number("temperature", 0),
                     .top_k = arguments.integer("top_k", 0),
                     .top_p = arguments.number("top_p", 1),
                     .min_p = arguments.number("min_p", 0),
                     .repetition_penalty = arguments.number("repetition_penalty", 1)};
  return options;
}

void answer(Chat& chat, const std::string& question, bool compares, Console& console) {
  SideBySide columns(output_columns().value_or(kWidthWithoutTerminal));
  std::string heading = columns.heading("Base", "Tuned");
  const std::vector<Answer> answers = chat.ask(question, [&](const Chat::Piece& piece) {
    const std::string text = printable(piece.text);
    console.print(compares ? std::exchange(heading, "") + columns.add(piece.model, text, piece.is_last) : text);
    return !CaughtInterrupt::has_come();
  });
  console.print(compares ? columns.finish() : "\n");
  for (const auto& [ending, option] :
       {std::pair{Answer::Ending::MaxNewTokens, "--max-new-tokens"}, {Answer::Ending::FullContext, "--context"}}) {
    if (std::ranges::count(answers, ending, &Answer::ending) > 0)
      console.on_notice(std::string(option) + " cut an answer short");
  }
}

/// A line that ends with a backslash goes on in the next. Nothing at the end of the input.
std::optional<std::string> read_question(Console& console, bool is_terminal) {
  std::string question;
  for (std::string line;; question.back() = '\n') {
    if (is_terminal) console.print_prompt(question.empty() ? "\n> " : "  ");
    if (!std::getline(std::cin, line)) return question.empty() ? std::nullopt : std::optional(question);
    if (line.ends_with('\r')) line.pop_back();
    question += line;
    if (!line.ends_with('\\')) return question;
  }
}

void converse(Chat& chat, bool compares, Console& console) {
  const bool is_terminal = ::isatty(STDIN_FILENO) != 0;
  if (is_terminal) console.on_status("/new starts afresh, Ctrl-C cuts an answer short, and Ctrl-D ends");
  while (const std::optional<std::string> question = read_question(console, is_terminal)) {
    if (question->empty()) continue;
    if (*question == "/new") {
      chat.restart();
    } else if (!is_terminal) {
      answer(chat, *question, compares, console);
    } else {
      try {
        const CaughtInterrupt caught;
        answer(chat, *question, compares, console);
      } catch (const InputError& error) {
        console.print_error(error);
      }
    }
  }
  if (is_terminal) console.print_prompt("\n");
}

}  // namespace

void run_inference(const Arguments& arguments, Console& console) {
  Chat chat(arguments.config(), options_of(arguments), console);
  if (const auto prompt = arguments.text("prompt")) {
    answer(chat, *prompt, arguments.is_on("compare"), console);
  } else {
    converse(chat, arguments.is_on("compare"), console);
  }
}

}  // namespace burnish::cli
