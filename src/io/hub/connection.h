// What downloads and uploads share: the endpoint, the token, redirects and waiting.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "io/http/http.h"
#include "io/hub.h"

namespace burnish {

/// The most that an answer of the Hub's API may hold.
inline constexpr size_t kMaxPageBytes = size_t{64} << 20;

/// The number that `text` starts with, or -1.
int64_t leading_number(std::string_view text);

std::string url_escaped(std::string_view text, std::string_view also_kept = "-._");

/// In hexadecimal, by an `algorithm` such as "sha256".
std::string digest_of(const char* algorithm, const SendPieces& content);

bool is_worth_retrying(const HttpResponse& response);

class HubConnection {
 public:
  /// The settings must outlive this. Throws an InputError for a bad endpoint, and an Error without libcurl.
  explicit HubConnection(const HubSettings& settings);

  /// Ends in a slash.
  const std::string& endpoint() const { return endpoint_; }

  HttpRequest request_for(std::string url) const;

  /// Follows redirects until there are none or `is_enough` says so. Only the endpoint's own host gets the token.
  HttpResponse send(HttpRequest request, const std::function<bool(const HttpResponse&)>& is_enough = {});
  /// For a URL that is signed already.
  HttpResponse send_without_token(HttpRequest request);

  /// Why it broke off, or "HTTP 429" with the Hub's own words if it has any.
  std::string describe(const HttpResponse& response) const;

  /// Gives a notice about `subject`, and waits for as long as the Hub or the number of failures asks.
  void back_off(std::string_view subject, const HttpResponse& response, int failures,
                const std::function<void()>& on_tick = {}) const;

 private:
  HttpResponse follow(HttpRequest request, std::string_view token,
                      const std::function<bool(const HttpResponse&)>& is_enough);

  const HubSettings& settings_;
  std::string endpoint_;
  std::unique_ptr<HttpClient> client_;
};

}  // namespace burnish
