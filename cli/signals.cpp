#include "signals.h"

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <string_view>

#include <unistd.h>

namespace burnish::cli {
namespace {

constexpr int kSignalled = 128;

/// A wrapper such as `timeout` can deliver one signal twice in a moment.
constexpr std::time_t kSecondsBeforeRepeat = 2;

std::atomic<bool> run_listens = false;
std::atomic<bool> save_is_wanted = false;
std::atomic<bool> interrupt_has_come = false;
std::atomic<int> stop_signal = 0;
std::atomic<std::time_t> stop_time = 0;

void ask_to_stop(int number) {
  constexpr std::string_view kMessage = "\nSaving and stopping after this step; Ctrl-C again stops without saving\n";
  const std::time_t now = std::time(nullptr);
  const bool is_first = stop_signal == 0;
  if (!run_listens || (!is_first && number == SIGINT && now - stop_time >= kSecondsBeforeRepeat))
    std::_Exit(kSignalled + number);
  if (!is_first) return;
  stop_time = now;
  stop_signal = number;
  const int saved_errno = errno;
  [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, kMessage.data(), kMessage.size());
  errno = saved_errno;
}

}  // namespace

void handle_signals() {
  std::signal(SIGINT, ask_to_stop);  // Also in a script's background job, which starts with it ignored.
  std::signal(SIGTERM, ask_to_stop);
  if (std::signal(SIGHUP, ask_to_stop) == SIG_IGN) std::signal(SIGHUP, SIG_IGN);  // As under nohup.
  std::signal(SIGUSR1, [](int /*number*/) { save_is_wanted = true; });
  std::signal(SIGXFSZ, SIG_IGN);  // The write then fails, with a message.
}

Request take_signalled_request() {
  run_listens = true;
  if (stop_signal != 0) return Request::SaveAndStop;
  return save_is_wanted.exchange(false) ? Request::Save : Request::None;
}

void end_at_signals() { run_listens = false; }

CaughtInterrupt::CaughtInterrupt() {
  std::signal(SIGINT, [](int /*number*/) { interrupt_has_come = true; });
}

CaughtInterrupt::~CaughtInterrupt() {
  std::signal(SIGINT, ask_to_stop);
  interrupt_has_come = false;
}

bool CaughtInterrupt::has_come() { return interrupt_has_come; }

std::optional<int> signal_status() { return stop_signal == 0 ? std::nullopt : std::optional(kSignalled + stop_signal); }

}  // namespace burnish::cli
