#include "inference.h"

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <utility>

#include <fmt/core.h>
#include <unistd.h>

#include "side_by_side.h"
#include "signals.h"

namespace burnish::cli {
namespace {

constexpr int kWidthWithoutTerminal = 100;

constexpr std::string_view kResultMark = "/tool ";
constexpr std::string_view kImageMark = "/image";

/// Asks a question, or gives the results of tool calls.
using Turn = std::function<std::vector<Answer>(const Chat::Listener&)>;

/// Returns the number of the tuned model's tool calls.
size_t show_answers(const Turn& turn, bool compares, Console& console) {
  SideBySide columns(output_columns().value_or(kWidthWithoutTerminal));
  std::string heading = columns.heading("Base", "Tuned");
  const std::vector<Answer> answers = turn([&](const Chat::Piece& piece) {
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
  for (const auto& [name, arguments] : answers.back().tool_calls)
    console.on_status(
        fmt::format("The model calls {} with {}. To give the result: {}TEXT", name, arguments, kResultMark));
  return answers.back().tool_calls.size();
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

/// A terminal puts quotes around a file that is dropped on it, or a backslash before each space. No shell expands `~`.
std::filesystem::path typed_path(std::string text) {
  text.erase(0, text.find_first_not_of(' '));
  text.erase(text.find_last_not_of(' ') + 1);
  if (text.empty()) throw InputError("/image needs a file; give its path");
  if (text.size() > 2 && (text.front() == '\'' || text.front() == '"') && text.back() == text.front())
    return text.substr(1, text.size() - 2);
  for (size_t at = 0; (at = text.find('\\', at)) != std::string::npos; ++at) text.erase(at, 1);
  const char* home = std::getenv("HOME");
  return text.starts_with("~/") && home != nullptr ? home + text.substr(1) : text;
}

class Conversation {
 public:
  Conversation(Chat& chat, bool compares, Console& console) : chat_(chat), compares_(compares), console_(console) {}

  void ask(const std::string& question) {
    take_turn([&](const Chat::Listener& listener) { return chat_.ask(question, listener); });
  }

  void run() {
    const bool is_terminal = ::isatty(STDIN_FILENO) != 0;
    if (is_terminal)
      console_.on_status(
          "/image FILE shows an image, /new starts afresh, Ctrl-C cuts an answer short, and Ctrl-D ends");
    while (const std::optional<std::string> line = read_question(console_, is_terminal)) {
      if (!is_terminal) {
        take(*line);
        continue;
      }
      try {
        const CaughtInterrupt caught;
        take(*line);
      } catch (const InputError& error) {
        console_.print_error(error);
      }
    }
    if (is_terminal) console_.print_prompt("\n");
  }

 private:
  void take_turn(const Turn& turn) {
    results_.clear();
    open_calls_ = show_answers(turn, compares_, console_);
  }

  /// The model answers once each of its calls has a result.
  void take(const std::string& line) {
    if (line == "/new") {
      chat_.restart();
      open_calls_ = 0;
    } else if (line == kImageMark || line.starts_with(std::string(kImageMark) + ' ')) {
      chat_.show(typed_path(line.substr(kImageMark.size())));
    } else if (line.starts_with(kResultMark)) {
      results_.push_back(line.substr(kResultMark.size()));
      if (results_.size() < open_calls_) return;
      take_turn(
          [&, results = results_](const Chat::Listener& listener) { return chat_.give_results(results, listener); });
    } else if (!line.empty()) {
      ask(line);
    }
  }

  Chat& chat_;
  bool compares_;
  Console& console_;
  size_t open_calls_ = 0;
  std::vector<std::string> results_;
};

}  // namespace

AnswerOptions answer_options_of(const Arguments& arguments) {
  AnswerOptions answer;
  answer.max_new_tokens = arguments.integer("max_new_tokens", answer.max_new_tokens);
  if (const auto stop = arguments.text("stop")) answer.stop = {*stop};
  answer.sampling = {.temperature = arguments.number("temperature", 0),
                     .top_k = arguments.integer("top_k", 0),
                     .top_p = arguments.number("top_p", 1),
                     .min_p = arguments.number("min_p", 0),
                     .repetition_penalty = arguments.number("repetition_penalty", 1)};
  return answer;
}

ChatOptions::Models models_of(const Arguments& arguments) {
  if (arguments.is_on("compare") && arguments.is_on("base")) throw InputError("--compare includes --base; remove one");
  if (arguments.is_on("compare")) return ChatOptions::Models::Both;
  return arguments.is_on("base") ? ChatOptions::Models::Base : ChatOptions::Models::Tuned;
}

void run_inference(const Arguments& arguments, Console& console) {
  const std::vector<std::string> images = arguments.texts("image");
  const ChatOptions options{.models = models_of(arguments),
                            .system = arguments.text("system").value_or(""),
                            .raw = arguments.is_on("raw"),
                            .context = arguments.integer("context", 0),
                            .answer = answer_options_of(arguments),
                            .tools = arguments.text("tools").value_or(""),
                            .images = {images.begin(), images.end()}};
  Chat chat(arguments.config(), options, console);
  Conversation conversation(chat, arguments.is_on("compare"), console);
  if (const auto prompt = arguments.text("prompt")) {
    conversation.ask(*prompt);
  } else {
    conversation.run();
  }
}

}  // namespace burnish::cli
