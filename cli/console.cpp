#include "console.h"

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include <fmt/core.h>

#include "signals.h"

namespace burnish::cli {
namespace {

/// A failure is ignored: a closed log is no reason to lose a run.
void write_errors(std::string_view bytes) { std::fwrite(bytes.data(), 1, bytes.size(), stderr); }

std::string spelled_suggestion(const SuggestedOption& suggestion) {
  std::string name = suggestion.option;
  std::ranges::replace(name, '_', '-');
  return "--" + name + (suggestion.value.empty() ? "" : " " + suggestion.value);
}

}  // namespace

void Console::outlive_reader() {
  std::signal(SIGPIPE, SIG_IGN);
  outlives_reader_ = true;
}

void Console::write_output(std::string_view bytes) const {
  if (std::fwrite(bytes.data(), 1, bytes.size(), stdout) == bytes.size() && std::fflush(stdout) == 0) return;
  if (errno == EPIPE && outlives_reader_) return;
  throw Error(fmt::format("cannot write to standard output: {}", std::strerror(errno)));
}

void Console::print(std::string_view result) {
  erase_progress();
  write_output(printable(result));
}

void Console::print_highlighted(std::string_view result) {
  const bool in_colour = output_columns() && std::getenv("NO_COLOR") == nullptr;
  write_output(in_colour ? "\x1b[32m" : "[[");
  print(result);
  write_output(in_colour ? "\x1b[0m" : "]]");
}

void Console::print_prompt(std::string_view prompt) {
  erase_progress();
  write_errors(prompt);
}

void Console::print_error(std::string_view message) { log(fmt::format("error: {}", message)); }

void Console::print_error(const Error& error) { print_error(error.diagnostic().text(spelled_suggestion)); }

void Console::on_notice(std::string_view text) { log(fmt::format("note: {}", text)); }

void Console::on_status(std::string_view text) { log(text); }

void Console::on_download(const DownloadReport& report) {
  const std::string total = format_bytes(report.total_bytes);
  if (report.done_bytes == report.total_bytes) {
    log(fmt::format("Downloaded {} ({})", report.file, total));
  } else {
    show_progress(fmt::format("Downloading {} of {}: {}", format_bytes(report.done_bytes), total, report.file));
  }
}

void Console::on_upload(const UploadReport& report) {
  end_at_signals();
  if (report.file.empty()) return;
  const std::string total = format_bytes(report.total_bytes);
  if (report.done_bytes == report.total_bytes) {
    log(fmt::format("Uploaded {} ({})", report.file, total));
  } else {
    show_progress(fmt::format("Uploading {} of {}: {}", format_bytes(report.done_bytes), total, report.file));
  }
}

void Console::on_step(const StepReport& report) {
  const std::string line = describe(report);
  if (report.logged) {
    log(line);
  } else {
    show_progress(line);
  }
}

void Console::on_evaluation(int64_t step, const Evaluation& evaluation) { log(describe(step, evaluation)); }

void Console::on_answers(const AnswerReport& report) {
  show_progress(fmt::format("{} of {} rows answered, at {:.0f} tokens/s", report.done_rows, report.total_rows,
                            report.tokens_per_second));
}

Request Console::take_request() { return take_signalled_request(); }

void Console::log(std::string_view line) {
  erase_progress();
  write_errors(printable(line) + "\n");
  last_shown_ = Clock::now();
}

void Console::show_progress(std::string_view line) {
  using namespace std::chrono_literals;
  if (Clock::now() - last_shown_ < (columns_ ? 100ms : 30s)) return;
  if (!columns_) {
    log(line);
    return;
  }
  erase_progress();
  write_errors(printable(printable(line).substr(0, std::max(*columns_, 2) - 1)));  // The cut may split a character.
  progress_is_shown_ = true;
  last_shown_ = Clock::now();
}

void Console::erase_progress() {
  if (progress_is_shown_) write_errors("\r\x1b[K");
  progress_is_shown_ = false;
}

}  // namespace burnish::cli
