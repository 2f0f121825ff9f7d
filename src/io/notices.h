#pragma once

#include "burnish/observer.h"
#include "core/notify.h"
#include "io/hub.h"

namespace burnish {

/// The observer must outlive the result.
inline Notify notices_to(Observer& observer) {
  return [&observer](const std::string& text) { observer.on_notice(text); };
}

/// The environment's settings, with notices and progress going to the observer, which must outlive them.
inline HubSettings hub_settings_for(Observer& observer) {
  HubSettings settings = hub_settings_from_environment();
  settings.notify = notices_to(observer);
  settings.progress = [&observer](const DownloadProgress& progress) {
    observer.on_download({.file = progress.file, .done_bytes = progress.done, .total_bytes = progress.total});
  };
  return settings;
}

}  // namespace burnish
