#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace burnish {

struct DownloadReport {
  std::string_view file;
  int64_t done_bytes = 0;  ///< A file's last report has done_bytes == total_bytes.
  int64_t total_bytes = 0;
};

using UploadReport = DownloadReport;

struct AnswerReport {
  int64_t done_rows = 0;
  int64_t total_rows = 0;
  double tokens_per_second = 0;
};

/// A figure of training with `rl`, under TRL's name for it, such as "rewards/margins"; or one of answers, such as
/// "exact_match".
struct Metric {
  std::string name;
  double value = 0;
};

struct StepReport {
  int64_t step = 0;  ///< From 1.
  int64_t total_steps = 0;
  double epoch = 0;
  bool logged = false;  ///< Whether trainer_state.json gets an entry for this step.
  double loss = 0;      ///< The mean over the steps since the last logged one.
  double gradient_norm = 0;
  double learning_rate = 0;
  double tokens_per_second = 0;
  double seconds_left = 0;
  int64_t memory_bytes = 0;
  std::vector<Metric> metrics{};  ///< Means, as `loss` is.
};

struct Evaluation {
  double loss = 0;     ///< The mean over the trained tokens, or in preference training over the samples.
  int64_t tokens = 0;  ///< The number of trained tokens.
  std::vector<Metric> metrics{};
};

/// What a front end can ask of a run between two steps. Each includes the one before.
enum class Request : uint8_t { None, Save, SaveAndStop };

/// Hears from a command while it runs, one call at a time. Texts may have several lines and may quote the user's files.
/// An exception from any of these stops the command.
class Observer {
 public:
  virtual ~Observer() = default;

  /// Something that the user may not expect.
  virtual void on_notice(std::string_view /*text*/) {}
  /// What was found or decided, such as the audit of the data.
  virtual void on_status(std::string_view /*text*/) {}
  virtual void on_download(const DownloadReport& /*report*/) {}
  /// At least once a second while an upload runs or waits. Between files, `file` is empty and both counts are 0.
  virtual void on_upload(const UploadReport& /*report*/) {}
  virtual void on_step(const StepReport& /*report*/) {}
  /// `step` is 0 for the evaluation before training.
  virtual void on_evaluation(int64_t /*step*/, const Evaluation& /*evaluation*/) {}
  /// Several times a second while `predict` runs.
  virtual void on_answers(const AnswerReport& /*report*/) {}
  /// Asked before the first step, and after each step and evaluation.
  virtual Request take_request() { return Request::None; }

  /// Runs, in this process, the functions that a config names as rewards, transforms or tools. If it returns nothing, a
  /// child process does, in Python. Both texts are JSON objects, and a request has a `kind` and the functions' `names`.
  /// To `load`, reply {}. To `reward`, which has TRL's keywords as `arguments`, reply {"rewards": [...]}. A reply with
  /// a `problem` stops the command. python/burnish/_functions.py has the other kinds.
  virtual std::optional<std::string> call_function(std::string_view /*request*/) { return std::nullopt; }
};

}  // namespace burnish
