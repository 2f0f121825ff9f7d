#include "io/hub/connection.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <thread>
#include <utility>

#include "core/error.h"
#include "io/fetch.h"
#include "platform/shared_library.h"

namespace burnish {
namespace {

using namespace std::chrono_literals;

constexpr int kMaxRedirects = 10;
constexpr std::chrono::milliseconds kLongestWait = 60s;

/// "https://host:port/". With its slash, no URL of another host can start with it.
std::string_view origin_of(std::string_view url) { return url.substr(0, url.find('/', url.find("://") + 3) + 1); }

/// In Retry-After, or as the `t` of a RateLimit header such as `"resolvers";r=0;t=45`.
std::chrono::seconds wait_asked_for(const HttpResponse& response) {
  const std::string limit = response.status == 429 ? response.header("ratelimit") : "";
  const size_t time = limit.find("t=", limit.find(';'));
  const int64_t until_reset = time == std::string::npos ? 0 : leading_number(limit.substr(time + 2));
  return std::chrono::seconds(
      std::clamp<int64_t>(std::max(leading_number(response.header("retry-after")), until_reset), 0, 300));
}

/// The Hub has them in a header, or as the `error` of its answer. Git LFS calls that `message`.
std::string words_of(const HttpResponse& response) {
  if (std::string words = response.header("x-error-message"); !words.empty()) return words;
  try {
    const Json answer = parse_json(response.error_body, "");
    const Json* words = answer.find(answer.find("error") != nullptr ? "error" : "message");
    return words != nullptr && words->get_if<std::string>() != nullptr ? *words->get_if<std::string>() : "";
  } catch (const InputError&) {
    return "";
  }
}

}  // namespace

int64_t leading_number(std::string_view text) {
  int64_t value = -1;
  std::from_chars(text.data(), text.data() + text.size(), value);
  return value;
}

std::string url_escaped(std::string_view text, std::string_view also_kept) {
  std::string escaped;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    const bool kept = std::isalnum(byte) != 0 || also_kept.find(letter) != std::string_view::npos;
    escaped += kept ? std::string(1, letter) : fmt::format("%{:02X}", byte);
  }
  return escaped;
}

std::string digest_of(const char* algorithm, const SendPieces& content) {
  std::string digits;
  SharedLibrary(module_path("http")).function<decltype(burnish_digest)>("burnish_digest")(algorithm, content, digits);
  return digits;
}

bool is_worth_retrying(const HttpResponse& response) {
  return !response.failure.empty() || response.status == 408 || response.status == 429 || response.status >= 500;
}

HubConnection::HubConnection(const HubSettings& settings)
    : settings_(settings), endpoint_(settings.endpoint.substr(0, settings.endpoint.find_last_not_of('/') + 1) + '/') {
  if (!endpoint_.starts_with("https://") && !endpoint_.starts_with("http://"))
    refuse("HF_ENDPOINT: is `{}`; give a URL that starts with https://", settings.endpoint);
  try {
    client_ = make_http_client();
  } catch (const Error& error) {
    fail("the Hub cannot be reached, because {}; install libcurl, or use only folders on this machine", error.what());
  }
}

HttpRequest HubConnection::request_for(std::string url) const {
  return {.url = std::move(url),
          .headers = {"Accept-Encoding: identity"},
          .certificates = settings_.certificates,
          .timeout = settings_.timeout};
}

HttpResponse HubConnection::send(HttpRequest request, const std::function<bool(const HttpResponse&)>& is_enough) {
  return follow(std::move(request), settings_.token, is_enough);
}

HttpResponse HubConnection::send_without_token(HttpRequest request) { return follow(std::move(request), "", {}); }

HttpResponse HubConnection::follow(HttpRequest request, std::string_view token,
                                   const std::function<bool(const HttpResponse&)>& is_enough) {
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    HttpRequest step = request;
    if (!token.empty() && step.url.starts_with(origin_of(endpoint_)))
      step.headers.push_back(fmt::format("Authorization: Bearer {}", token));
    HttpResponse response = client_->send(step);
    if ((is_enough && is_enough(response)) || response.redirect.empty()) return response;
    request.url = response.redirect;
  }
  fail("{}: redirects more than {} times; check HF_ENDPOINT and any proxy", endpoint_, kMaxRedirects);
}

std::string HubConnection::describe(const HttpResponse& response) const {
  constexpr size_t kLongestQuote = 400;
  constexpr std::string_view kHidden = "<token>";
  if (!response.failure.empty()) return response.failure;
  std::string words = words_of(response);
  const std::string& token = settings_.token;
  for (size_t at = 0; !token.empty() && (at = words.find(token, at)) != std::string::npos; at += kHidden.size())
    words.replace(at, token.size(), kHidden);
  if (words.empty()) return fmt::format("HTTP {}", response.status);
  return fmt::format("HTTP {}, \"{}\"", response.status, words.substr(0, kLongestQuote));
}

void HubConnection::back_off(std::string_view subject, const HttpResponse& response, int failures,
                             const std::function<void()>& on_tick) const {
  constexpr std::chrono::milliseconds kTick = 200ms;
  const auto doubled = std::min(settings_.first_wait * (1 << std::min(failures - 1, 16)), kLongestWait);
  const auto wait = std::max<std::chrono::milliseconds>(doubled, wait_asked_for(response));
  if (settings_.notify)
    settings_.notify(fmt::format("{}: {}; trying again in {:g} s", subject, describe(response), wait.count() / 1000.0));
  for (auto left = wait; left > 0ms; left -= kTick) {
    std::this_thread::sleep_for(std::min(left, kTick));
    if (on_tick) on_tick();
  }
}

}  // namespace burnish
