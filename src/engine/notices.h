#pragma once

#include "burnish/observer.h"
#include "core/notify.h"

namespace burnish {

/// The observer must outlive the result.
inline Notify notices_to(Observer& observer) {
  return [&observer](const std::string& text) { observer.on_notice(text); };
}

}  // namespace burnish
