#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "io/hub/connection.h"
#include "io/json_field.h"

namespace burnish {

/// One request of an upload.
struct HubCall {
  std::string_view purpose;  ///< For messages, as in "the commit".
  std::string url;
  std::string_view method = "GET";
  std::string_view body{};
  std::string_view content_type = "application/json";  ///< Of a body. May be empty.
  bool is_signed = false;                              ///< The URL needs no token.
  std::function<void(int64_t bytes)> on_sent{};
  bool may_repeat = true;  ///< As in HttpRequest.
};

struct HubAnswer : HttpResponse {
  std::string body;

  bool is_ok() const { return failure.empty() && status / 100 == 2; }
};

/// Sends an upload's requests, tries them again, and words their failures. While it works or waits, the settings'
/// `progress` is called at least once a second, if only with nothing.
class UploadClient {
 public:
  /// The settings must outlive this. `subject` starts messages.
  UploadClient(std::string subject, const HubSettings& settings);

  const std::string& endpoint() const { return connection_.endpoint(); }
  void report(const DownloadProgress& progress = {}) const;

  HubAnswer send_once(const HubCall& call);
  /// Waits before the next attempt, or throws if there is none.
  void back_off(const HubCall& call, const HubAnswer& answer, int failures) const;
  /// Until the answer is not worth another attempt.
  HubAnswer send(const HubCall& call);
  /// The same, but only success will do.
  HubAnswer require(const HubCall& call);

  /// Throws an InputError if the Hub denies access, and otherwise an Error.
  [[noreturn]] void reject(const HubCall& call, const HttpResponse& answer) const;

  /// Gives the JSON of a successful answer to `use`. If it is not what that expects, the server is at fault.
  void read(const HubCall& call, const HubAnswer& answer, const std::function<void(const JsonField&)>& use) const;

 private:
  std::string subject_;
  const HubSettings& settings_;
  HubConnection connection_;
};

}  // namespace burnish
