#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "io/http.h"
#include "io/hub.h"

namespace burnish {

/// What the Hub says of one file at one revision.
struct RemoteFile {
  bool found = false;
  std::string commit;  ///< Of a file that was not found: empty unless the Hub vouches that this commit lacks it.
  std::string etag;    ///< Names the content. Safe as a file name.
  int64_t size = 0;
};

/// Whether `text` is 40 hexadecimal digits.
bool is_commit(std::string_view text);

/// One model on the Hub, through /resolve/ URLs alone, which mirrors serve too. Throws an InputError if the model is
/// missing or gated, and an Error if the Hub cannot be reached.
class HubServer {
 public:
  /// Receives the bytes that start at `offset`. The offset goes back to 0 if the server cannot resume.
  using Receive = std::function<void(int64_t offset, std::string_view bytes)>;

  HubServer(std::string model, const HubSettings& settings);

  RemoteFile describe(std::string_view revision, std::string_view name, int attempts);

  /// Delivers the file's bytes from `offset` to its end.
  void download(std::string_view name, const RemoteFile& file, int64_t offset, const Receive& receive);

 private:
  HttpRequest request_for(std::string_view revision, std::string_view name) const;

  /// Follows redirects until there are none or `is_enough` says so.
  HttpResponse send(HttpRequest request, const std::function<bool(const HttpResponse&)>& is_enough);

  /// Waits before the next attempt, or throws if there is none.
  void back_off(std::string_view name, const HttpResponse& response, int failures, int attempts) const;

  [[noreturn]] void refuse_response(std::string_view revision, std::string_view name,
                                    const HttpResponse& response) const;

  std::string model_;
  const HubSettings& settings_;
  std::string endpoint_;  ///< Ends in a slash.
  std::unique_ptr<HttpClient> client_;
};

}  // namespace burnish
