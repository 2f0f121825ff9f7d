#pragma once

#include <optional>

#include "burnish/observer.h"

namespace burnish::cli {

/// SIGINT, SIGTERM and SIGHUP end the program at once, with status 128 + N: every save is atomic, so that is safe.
void handle_signals();

/// What the signals since the last call ask for. From the first call on, they wait to be taken here instead of ending
/// the program, unless the user presses Ctrl-C again.
Request take_signalled_request();

/// Until the next call of that, a signal to stop ends the program at once, since there is nothing left to save.
void end_at_signals();

/// While one lives, Ctrl-C is only noted.
class CaughtInterrupt {
 public:
  CaughtInterrupt();
  CaughtInterrupt(const CaughtInterrupt&) = delete;
  CaughtInterrupt& operator=(const CaughtInterrupt&) = delete;
  ~CaughtInterrupt();

  static bool has_come();
};

/// 128 + N if signal N has asked the program to stop.
std::optional<int> signal_status();

}  // namespace burnish::cli
