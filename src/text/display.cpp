#include "burnish/display.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "platform/system.h"
#include "text/tokenizer/unicode.h"
#include "text/tokenizer/utf8.h"

namespace burnish {
namespace {

std::string describe_metrics(const std::vector<Metric>& metrics, std::string_view separator) {
  std::string text;
  for (const auto& [name, value] : metrics) {
    if (name == "rewards/accuracies") text += fmt::format("{}accuracy {:.1f}%", separator, 100 * value);
    if (name == "rewards/margins") text += fmt::format("{}margin {:.3f}", separator, value);
    if (name == "reward" || name == "teacher_kl") text += fmt::format("{}{} {:.3f}", separator, name, value);
    if (name == "completions/mean_length") text += fmt::format("{}length {:.1f}", separator, value);
    if (name == "exact_match" || name == "number_match" || name == "json_valid" || name == "macro_f1")
      text += fmt::format("{}{} {:.1f}%", separator, name, 100 * value);
  }
  return text;
}

}  // namespace

std::string printable(std::string_view text) {
  const std::string valid = tokenizer::repair_utf8(text);
  std::string shown;
  for (size_t at = 0; at < valid.size(); at += tokenizer::character_size(valid[at])) {
    const char32_t character = tokenizer::character_at(valid, at);
    const bool is_control = character < 0x20 || (character >= 0x7f && character < 0xa0);
    if (is_control && character != '\n' && character != '\t') {
      shown += fmt::format("\\x{:02x}", static_cast<uint32_t>(character));
    } else {
      shown.append(valid, at, tokenizer::character_size(valid[at]));
    }
  }
  return shown;
}

std::string format_bytes(int64_t bytes) {
  const auto count = static_cast<double>(bytes);
  if (count >= 0x1p30) return fmt::format("{:.2f} GiB", count * 0x1p-30);
  if (count >= 0x1p20) return fmt::format("{:.0f} MiB", count * 0x1p-20);
  return fmt::format("{:.0f} KiB", count * 0x1p-10);
}

std::string format_duration(double seconds) {
  const int64_t whole = std::llround(std::clamp(seconds, 0.0, 1e12));
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

std::string describe(const StepReport& report) {
  const std::string total = std::to_string(report.total_steps);
  return fmt::format("step {:>{}}/{}  loss {:.4f}{}  lr {:.1e}  {:.0f} tokens/s  {}  {} left", report.step,
                     total.size(), total, report.loss, describe_metrics(report.metrics, "  "), report.learning_rate,
                     report.tokens_per_second, format_bytes(report.memory_bytes), format_duration(report.seconds_left));
}

std::string describe(const Evaluation& evaluation) {
  return fmt::format("{:.4f} on {} tokens{}", evaluation.loss, evaluation.tokens,
                     describe_metrics(evaluation.metrics, ", "));
}

std::string describe(int64_t step, const Evaluation& evaluation) {
  const std::string when = step == 0 ? "before training" : fmt::format("after step {}", step);
  return fmt::format("Evaluation {}: loss {}", when, describe(evaluation));
}

int display_width(std::string_view text) {
  int width = 0;
  for (size_t at = 0; at < text.size(); at += tokenizer::character_size(text[at]))
    width += tokenizer::columns_of(tokenizer::character_at(text, at));
  return width;
}

std::optional<int> output_columns() { return terminal_width(Stream::Output); }

std::optional<int> progress_columns() {
  if (environment_variable("TERM") == "dumb") return std::nullopt;
  return terminal_width(Stream::Errors);
}

}  // namespace burnish
