#include "io/fetch.h"

#include <mutex>

#include "core/error.h"
#include "platform/shared_library.h"
#include "platform/system.h"

namespace burnish {

std::unique_ptr<HttpClient> make_http_client() {
  static std::mutex mutex;  // Before 7.84, libcurl cannot start in two threads at once.
  const std::scoped_lock lock(mutex);
  const SharedLibrary module(module_path("http"));
  return std::unique_ptr<HttpClient>(module.function<decltype(burnish_make_http_client)>("burnish_make_http_client")());
}

std::string certificates_from_environment() {
  for (const char* name : {"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR"}) {
    if (const std::optional<std::string> value = environment_variable(name)) return *value;
  }
  return "";
}

std::string fetch(std::string_view url, std::string_view name, const FetchLimits& limits) {
  constexpr int kMaxRedirects = 10;
  std::unique_ptr<HttpClient> client;
  try {
    client = make_http_client();
  } catch (const Error& error) {
    fail("{}: cannot be fetched, because {}; install libcurl, or download it first", name, error.what());
  }

  const auto deadline = std::chrono::steady_clock::now() + limits.time;
  std::string body;
  HttpRequest request{.headers = {"Accept-Encoding: identity"},
                      .certificates = certificates_from_environment(),
                      .timeout = limits.time};
  for (const char letter : url) request.url += letter == ' ' ? "%20" : std::string(1, letter);
  request.on_body = [&](const HttpResponse& /*response*/, std::string_view piece) {
    if (body.size() + piece.size() > limits.bytes)
      refuse("{}: is larger than {} MiB; give the address of a smaller file", name, limits.bytes >> 20);
    body += piece;
  };
  request.on_tick = [&](int64_t /*sent*/) {
    if (std::chrono::steady_clock::now() > deadline)
      refuse("{}: did not arrive within {} s; try again, or download it first", name, limits.time.count());
  };

  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    const HttpResponse response = client->send(request);
    if (response.failure.empty() && response.status / 100 == 2) return body;
    if (!response.failure.empty() || response.redirect.empty()) {
      refuse("{}: cannot be fetched ({}); check the address, or download it first", name,
             response.failure.empty() ? fmt::format("HTTP {}", response.status) : response.failure);
    }
    request.url = response.redirect;
  }
  refuse("{}: redirects more than {} times; check the address", name, kMaxRedirects);
}

}  // namespace burnish
