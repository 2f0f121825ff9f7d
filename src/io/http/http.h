// The little of HTTP that Burnish needs. libcurl brings dozens of libraries with it, so it lives in a module
// that only a download or an upload loads.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace burnish {

struct HttpResponse {
  int status = 0;
  std::map<std::string, std::string> headers;  ///< Names in lower case.
  std::string redirect;                        ///< The absolute URL that a redirect names. It is not followed.
  std::string failure;                         ///< Why the exchange broke off; empty if it did not.
  std::string error_body;                      ///< The start of the body, unless the status is 2xx.

  /// Empty if there is none.
  std::string header(const std::string& name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? "" : found->second;
  }
};

/// An exception from either function ends the exchange and passes to the caller.
struct HttpRequest {
  std::string url;
  std::vector<std::string> headers;  ///< "Name: value".
  std::string certificates;          ///< A CA bundle or folder; empty for the system's.
  std::chrono::seconds timeout{};    ///< For connecting, and for a transfer that has stalled.
  std::string method;                ///< "POST" or "PUT", to send `body`. Empty for a GET or a HEAD.
  std::string_view body;
  bool may_repeat = true;  ///< It may be sent again, unasked, if a connection that was kept open breaks.
  /// Receives each piece of a 2xx response's body. Without it the request is a HEAD.
  std::function<void(const HttpResponse&, std::string_view)> on_body;
  /// Called about once a second or more often, even while nothing moves, with the bytes of `body` that have gone. May
  /// be empty.
  std::function<void(int64_t sent)> on_tick;
};

/// Keeps connections open between requests.
class HttpClient {
 public:
  virtual ~HttpClient() = default;
  virtual HttpResponse send(const HttpRequest& request) = 0;
};

/// Hands some bytes to its argument, a piece at a time.
using SendPieces = std::function<void(const std::function<void(std::string_view)>&)>;

}  // namespace burnish

/// Appends the hash of the content, in hexadecimal, by an `algorithm` such as "sha256". It is in the module because
/// libcurl brings the library that computes it.
extern "C" [[gnu::visibility("default")]] void burnish_digest(const char* algorithm, const burnish::SendPieces& content,
                                                              std::string& digits);

/// The module's entry point. The caller owns the result.
extern "C" [[gnu::visibility("default")]] burnish::HttpClient* burnish_make_http_client();
