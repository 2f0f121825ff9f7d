#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

#include "burnish/display.h"
#include "burnish/error.h"
#include "burnish/observer.h"

namespace burnish::cli {

/// All that the program writes: results to standard output, the rest to standard error, and never a control code from a
/// user's file. On a terminal, progress is one line that is redrawn; elsewhere each logged step has a line.
class Console : public Observer {
 public:
  /// For a command whose result is files: it goes on, and succeeds, when nobody reads its output any more.
  void outlive_reader();

  void print(std::string_view result);
  /// Green on a terminal, and otherwise between [[ and ]].
  void print_highlighted(std::string_view result);
  /// Asks for input, on standard error.
  void print_prompt(std::string_view prompt);
  void print_error(std::string_view message);
  /// With its suggestions as options of the command line.
  void print_error(const Error& error);

  void on_notice(std::string_view text) override;
  void on_status(std::string_view text) override;
  void on_download(const DownloadReport& report) override;
  void on_upload(const UploadReport& report) override;
  void on_step(const StepReport& report) override;
  void on_evaluation(int64_t step, const Evaluation& evaluation) override;
  void on_answers(const AnswerReport& report) override;
  Request take_request() override;

 private:
  using Clock = std::chrono::steady_clock;

  void write_output(std::string_view bytes) const;
  /// A line that stays.
  void log(std::string_view line);
  /// A line that the next replaces. Shown only now and then, and seldom without a terminal.
  void show_progress(std::string_view line);
  void erase_progress();

  std::optional<int> columns_ = progress_columns();
  bool outlives_reader_ = false;
  bool progress_is_shown_ = false;
  Clock::time_point last_shown_ = Clock::now();
};

}  // namespace burnish::cli
