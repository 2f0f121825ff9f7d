#include <algorithm>
#include <array>
#include <cctype>
#include <exception>
#include <filesystem>
#include <memory>
#include <system_error>

#include <curl/curl.h>

#include "core/error.h"
#include "io/http/http.h"

namespace burnish {
namespace {

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

/// What libcurl's callbacks share.
struct Exchange {
  CURL* curl;
  const HttpRequest& request;
  HttpResponse response;
  std::exception_ptr exception;

  void add_header(std::string_view line) {
    if (line.starts_with("HTTP/")) {  // An interim response may have come before.
      long status = 0;
      curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
      response = {.status = static_cast<int>(status)};
    } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
      std::string name(line.substr(0, colon));
      for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
      response.headers[name] = trimmed(line.substr(colon + 1));
    }
  }

  void add_body(std::string_view bytes) {
    constexpr size_t kLongestError = 4096;
    if (response.status / 100 == 2) return request.on_body(response, bytes);
    response.error_body += bytes.substr(0, kLongestError - response.error_body.size());
  }
};

/// Exceptions must not unwind through libcurl, so this keeps them for later and returns false.
template <typename Action>
bool guarded(void* context, const Action& action) {
  auto& exchange = *static_cast<Exchange*>(context);
  try {
    if (!exchange.exception) action(exchange);
  } catch (...) {
    exchange.exception = std::current_exception();
  }
  return !exchange.exception;
}

size_t on_header(char* data, size_t /*one*/, size_t size, void* context) {
  return guarded(context, [=](Exchange& exchange) { exchange.add_header({data, size}); }) ? size : 0;
}

size_t on_body(char* data, size_t /*one*/, size_t size, void* context) {
  return guarded(context, [=](Exchange& exchange) { exchange.add_body({data, size}); }) ? size : 0;
}

int on_tick(void* context, curl_off_t /*to_get*/, curl_off_t /*got*/, curl_off_t /*to_send*/, curl_off_t sent) {
  return guarded(context, [=](const Exchange& exchange) { exchange.request.on_tick(sent); }) ? 0 : 1;
}

class CurlClient final : public HttpClient {
 public:
  CurlClient() {
    if (!curl_) fail("libcurl could not start");
  }

  HttpResponse send(const HttpRequest& request) override {
    std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(nullptr, &curl_slist_free_all);
    for (const std::string& header : request.headers)
      headers.reset(curl_slist_append(headers.release(), header.c_str()));
    headers.reset(curl_slist_append(headers.release(), "Expect:"));  // A body goes at once.
    Exchange exchange{.curl = curl_.get(), .request = request};

    curl_easy_reset(curl_.get());
    set_connection(request);
    set(CURLOPT_HTTPHEADER, headers.get());
    set(CURLOPT_NOBODY, request.on_body ? 0L : 1L);
    if (!request.method.empty()) set_body(request);
    set(CURLOPT_HEADERFUNCTION, &on_header);
    set(CURLOPT_HEADERDATA, &exchange);
    set(CURLOPT_WRITEFUNCTION, &on_body);
    set(CURLOPT_WRITEDATA, &exchange);
    set(CURLOPT_NOPROGRESS, request.on_tick ? 0L : 1L);
    set(CURLOPT_XFERINFOFUNCTION, &on_tick);
    set(CURLOPT_XFERINFODATA, &exchange);
    set(CURLOPT_ERRORBUFFER, reason_.data());

    const CURLcode code = curl_easy_perform(curl_.get());
    if (exchange.exception) std::rethrow_exception(exchange.exception);
    if (code != CURLE_OK) exchange.response.failure = reason_[0] != '\0' ? reason_.data() : curl_easy_strerror(code);
    const char* redirect = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &redirect);
    if (redirect != nullptr) exchange.response.redirect = redirect;
    return exchange.response;
  }

 private:
  template <typename Value>
  void set(CURLoption option, Value value) {
    const CURLcode code = curl_easy_setopt(curl_.get(), option, value);
    if (code != CURLE_OK) fail("libcurl rejects option {}: {}", static_cast<int>(option), curl_easy_strerror(code));
  }

  /// libcurl reads it where it lies.
  void set_body(const HttpRequest& request) {
    set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body.size()));
    set(CURLOPT_POSTFIELDS, request.body.empty() ? "" : &request.body.front());
    set(CURLOPT_CUSTOMREQUEST, request.method.c_str());
    set(CURLOPT_FRESH_CONNECT, request.may_repeat ? 0L : 1L);
    set(CURLOPT_UPLOAD_BUFFERSIZE, 1L << 20);
  }

  void set_connection(const HttpRequest& request) {
    const auto seconds = static_cast<long>(request.timeout.count());
    set(CURLOPT_URL, request.url.c_str());
#if LIBCURL_VERSION_NUM >= 0x075500
    set(CURLOPT_PROTOCOLS_STR, "http,https");
#else
    set(CURLOPT_PROTOCOLS, long{CURLPROTO_HTTP | CURLPROTO_HTTPS});
#endif
    set(CURLOPT_USERAGENT, "burnish");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    set(CURLOPT_BUFFERSIZE, 512L << 10);
    set(CURLOPT_CONNECTTIMEOUT, seconds);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, seconds);
    if (request.certificates.empty()) return find_certificates();
    std::error_code ignored;
    const bool is_folder = std::filesystem::is_directory(request.certificates, ignored);
    set(is_folder ? CURLOPT_CAPATH : CURLOPT_CAINFO, request.certificates.c_str());
  }

  /// A wheel carries Debian's libcurl, whose default is a file that Fedora and SUSE keep elsewhere.
  void find_certificates() {
    std::error_code ignored;
    const char* built_in = nullptr;
#if LIBCURL_VERSION_NUM >= 0x075400
    curl_easy_getinfo(curl_.get(), CURLINFO_CAINFO, &built_in);
#endif
    if (built_in == nullptr || std::filesystem::exists(built_in, ignored)) return;
    for (const char* file : {"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "/etc/ssl/ca-bundle.pem"}) {
      if (std::filesystem::exists(file, ignored)) return set(CURLOPT_CAINFO, file);
    }
  }

  std::array<char, CURL_ERROR_SIZE> reason_{};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl_{curl_easy_init(), &curl_easy_cleanup};
};

}  // namespace
}  // namespace burnish

burnish::HttpClient* burnish_make_http_client() { return new burnish::CurlClient; }
