#pragma once

#include <optional>

#include "burnish/observer.h"

namespace burnish::cli {

/// SIGINT, SIGTERM and SIGHUP end the program at once, with status 128 + N: every save is atomic, so that is safe.
void handle_signals();

/// What the signals since the last call ask for. From the first call on, they wait to be taken here instead of ending
/// the program, unless the user presses Ctrl-C again.
Request take_signalled_request();

/// 128 + N if signal N has asked the program to stop.
std::optional<int> signal_status();

}  // namespace burnish::cli
