#include "console.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include <fmt/core.h>

#include "burnish/error.h"
#include "signals.h"

namespace burnish::cli {
namespace {

void write_output(std::string_view bytes) {
  if (std::fwrite(bytes.data(), 1, bytes.size(), stdout) == bytes.size() && std::fflush(stdout) == 0) return;
  throw Error(fmt::format("cannot write to standard output: {}", std::strerror(errno)));
}

/// A failure is ignored: a closed log is no reason to lose a run.
void write_errors(std::string_view bytes) { std::fwrite(bytes.data(), 1, bytes.size(), stderr); }

/// Nothing in supervised training.
std::string describe_rewards(const std::vector<Metric>& metrics, std::string_view separator) {
  std::string text;
  for (const auto& [name, value] : metrics) {
    if (name == "rewards/accuracies") text += fmt::format("{}accuracy {:.1f}%", separator, 100 * value);
    if (name == "rewards/margins") text += fmt::format("{}margin {:.3f}", separator, value);
  }
  return text;
}

}  // namespace

std::string describe(const Evaluation& evaluation) {
  return fmt::format("{:.4f} on {} tokens{}", evaluation.loss, evaluation.tokens,
                     describe_rewards(evaluation.metrics, ", "));
}

void Console::print(std::string_view result) {
  erase_progress();
  write_output(printable(result));
}

void Console::print_highlighted(std::string_view result) {
  const bool in_colour = output_is_terminal() && std::getenv("NO_COLOR") == nullptr;
  write_output(in_colour ? "\x1b[32m" : "[[");
  print(result);
  write_output(in_colour ? "\x1b[0m" : "]]");
}

void Console::print_error(std::string_view message) { log(fmt::format("error: {}", message)); }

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

void Console::on_step(const StepReport& report) {
  const std::string total = std::to_string(report.total_steps);
  const std::string line =
      fmt::format("step {:>{}}/{}  loss {:.4f}{}  lr {:.1e}  {:.0f} tokens/s  {}  {} left", report.step, total.size(),
                  total, report.loss, describe_rewards(report.metrics, "  "), report.learning_rate,
                  report.tokens_per_second, format_bytes(report.memory_bytes), format_duration(report.seconds_left));
  if (report.logged) {
    log(line);
  } else {
    show_progress(line);
  }
}

void Console::on_evaluation(int64_t step, const Evaluation& evaluation) {
  const std::string when = step == 0 ? "before training" : fmt::format("after step {}", step);
  log(fmt::format("Evaluation {}: loss {}", when, describe(evaluation)));
}

Request Console::take_request() { return take_signalled_request(); }

void Console::on_text(std::string_view piece) { print(piece); }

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
