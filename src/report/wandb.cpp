#include <chrono>

#include <unistd.h>

#include "core/error.h"
#include "platform/child_process.h"
#include "platform/file_system.h"
#include "platform/files.h"
#include "platform/system.h"
#include "report/tracker.h"

namespace burnish::report {
namespace {

constexpr const char* kRelay =
#include "wandb_relay.inc"
    ;

constexpr std::chrono::seconds kLongestUpload{300};

/// The readings go through a file rather than a pipe, which a slow reader would fill. wandb_relay.py is the other side.
class WandbRelay final : public Tracker {
 public:
  explicit WandbRelay(const Json& arguments) {
    lines_->write(arguments.dump() + '\n');
    relay_.emplace("/usr/bin/env",
                   std::vector<std::string>{"env", python_, "-c", kRelay, folder_.path, std::to_string(::getpid())},
                   std::map<std::string, std::string>{});
  }

  void add(const Reading& reading) override {
    if (const auto status = relay_->status()) explain(*status);
    Json line;
    line.set("train/global_step", reading.step);
    for (const auto& [tag, value] : reading.values) line.set(tag, value);
    lines_->write(line.dump() + '\n');
  }

  void finish(bool has_failed) override {
    lines_->write(has_failed ? "1\n" : "0\n");
    const auto status = relay_->status(std::chrono::steady_clock::now() + kLongestUpload);
    if (!status) fail("it had not finished after {} s; `wandb sync` uploads the rest", kLongestUpload.count());
    if (*status != 0) explain(*status);
  }

 private:
  [[noreturn]] void explain(int status) const {
    if (path_exists(folder_.path / "problem")) fail("{}", read_file(folder_.path / "problem"));
    fail("`{}` ended with status {}; set BURNISH_PYTHON to a Python that has the package wandb", python_, status);
  }

  struct Scratch {
    std::filesystem::path path = make_temporary_folder("burnish-wandb");
    ~Scratch() {
      std::error_code ignored;
      std::filesystem::remove_all(path, ignored);
    }
  } folder_;
  std::string python_ = environment_variable("BURNISH_PYTHON").value_or("python3");
  std::unique_ptr<OutputFile> lines_ = real_file_system().create(folder_.path / "lines");
  std::optional<ChildProcess> relay_;
};

}  // namespace

std::unique_ptr<Tracker> track_in_wandb(const Json& arguments) { return std::make_unique<WandbRelay>(arguments); }

}  // namespace burnish::report
