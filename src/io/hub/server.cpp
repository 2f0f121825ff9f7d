#include "io/hub/server.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <thread>
#include <utility>

#include "core/error.h"
#include "platform/files.h"
#include "platform/shared_library.h"

namespace burnish {
namespace {

using namespace std::chrono_literals;

constexpr int kMaxRedirects = 10;
constexpr size_t kMaxPageBytes = size_t{64} << 20;
constexpr std::chrono::milliseconds kLongestWait = 60s;

/// The number that `text` starts with, or -1.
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

/// "https://host:port/". With its slash, no URL of another host can start with it.
std::string_view origin_of(std::string_view url) { return url.substr(0, url.find('/', url.find("://") + 3) + 1); }

bool is_worth_retrying(const HttpResponse& response) {
  return !response.failure.empty() || response.status == 408 || response.status == 429 || response.status >= 500;
}

/// In Retry-After, or as the `t` of a RateLimit header such as `"resolvers";r=0;t=45`.
std::chrono::seconds wait_asked_for(const HttpResponse& response) {
  const std::string limit = response.status == 429 ? response.header("ratelimit") : "";
  const size_t time = limit.find("t=", limit.find(';'));
  const int64_t until_reset = time == std::string::npos ? 0 : leading_number(limit.substr(time + 2));
  return std::chrono::seconds(
      std::clamp<int64_t>(std::max(leading_number(response.header("retry-after")), until_reset), 0, 300));
}

/// "HTTP 429", with the Hub's own words if it has any.
std::string describe_status(const HttpResponse& response) {
  constexpr size_t kLongestQuote = 400;
  const std::string message = response.header("x-error-message").substr(0, kLongestQuote);
  return fmt::format("HTTP {}{}", response.status, message.empty() ? "" : fmt::format(", \"{}\"", message));
}

/// Adds what one response tells. A large file's first answer is a redirect that describes it in X-Linked headers.
void learn(RemoteFile& file, const HttpResponse& response) {
  const bool is_file = response.status == 200;
  if (file.commit.empty()) file.commit = response.header("x-repo-commit");
  if (file.etag.empty()) file.etag = response.header("x-linked-etag");
  if (file.etag.empty() && is_file) file.etag = response.header("etag");
  if (file.size < 0) file.size = leading_number(response.header("x-linked-size"));
  if (file.size < 0 && is_file) file.size = leading_number(response.header("content-length"));
  if (file.etag.starts_with("W/")) file.etag.erase(0, 2);
  std::erase(file.etag, '"');
}

bool is_described(const RemoteFile& file) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_';
  };
  return is_commit(file.commit) && file.size >= 0 && !file.etag.empty() && file.etag.size() <= 128 &&
         std::ranges::all_of(file.etag, is_plain);
}

/// Where in the file a response's body starts, or -1. Content-Range is "bytes <first>-<last>/<size>".
int64_t body_offset(const HttpResponse& response) {
  const std::string range = response.header("content-range");
  return response.status == 206 ? leading_number(range.substr(range.find(' ') + 1)) : 0;
}

/// The URL in `<url>; rel="next"`, which is one of the entries of a Link header.
std::string next_page(const HttpResponse& response) {
  const std::string links = response.header("link");
  const size_t close = links.rfind('>', std::min(links.find("rel=\"next\""), links.find("rel=next")));
  const size_t open = links.rfind('<', close);
  if (open == std::string::npos || links.find("next", close) == std::string::npos) return "";
  return links.substr(open + 1, close - open - 1);
}

}  // namespace

bool is_commit(std::string_view text) {
  return text.size() == 40 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

HubServer::HubServer(std::string repo, const HubSettings& settings, RepoKind kind)
    : repo_(std::move(repo)),
      kind_(kind),
      settings_(settings),
      endpoint_(settings.endpoint.substr(0, settings.endpoint.find_last_not_of('/') + 1) + '/'),
      home_(endpoint_ + (kind == RepoKind::Model ? "" : "datasets/") + repo_) {
  if (!endpoint_.starts_with("https://") && !endpoint_.starts_with("http://")) {
    refuse("HF_ENDPOINT: is `{}`; give a URL that starts with https://", settings.endpoint);
  }
  try {
    const SharedLibrary module(module_path("http"));
    client_.reset(module.function<decltype(burnish_make_http_client)>("burnish_make_http_client")());
  } catch (const Error& error) {
    fail("{}: cannot be downloaded, because {}; install libcurl, or give the {} as a folder", repo_, error.what(),
         noun());
  }
}

std::string HubServer::api_url(std::string_view what, std::string_view revision) const {
  return fmt::format("{}api/{}/{}/{}/{}", endpoint_, kind_ == RepoKind::Model ? "models" : "datasets", repo_, what,
                     url_escaped(revision, "-._"));
}

ApiPage HubServer::get(const std::string& url, std::string_view revision, int attempts) {
  constexpr std::string_view kName = "its list of files";
  for (int failures = 1;; ++failures) {
    std::string body;
    HttpRequest request = request_for(url);
    request.on_body = [&](const HttpResponse& /*response*/, std::string_view bytes) {
      if (body.append(bytes).size() <= kMaxPageBytes) return;
      fail("{}: answers with more than {} MiB; check HF_ENDPOINT and any proxy", url, kMaxPageBytes >> 20);
    };
    const HttpResponse response = send(request, [](const HttpResponse&) { return false; });
    if (is_worth_retrying(response)) {
      back_off(kName, response, failures, attempts);
      continue;
    }
    if (response.status != 200) refuse_response(revision, kName, response);
    try {
      return {.content = parse_json(body, url), .next = next_page(response)};
    } catch (const InputError&) {
      fail("{}: does not answer with JSON; check HF_ENDPOINT and any proxy", url);
    }
  }
}

RemoteFile HubServer::describe(std::string_view revision, std::string_view name, int attempts) {
  for (int failures = 1;; ++failures) {
    RemoteFile file{.found = true, .size = -1};
    const HttpResponse response = send(request_for(revision, name), [&file](const HttpResponse& step) {
      learn(file, step);
      return is_described(file);
    });
    const std::string code = response.header("x-error-code");
    if (is_worth_retrying(response)) {
      back_off(name, response, failures, attempts);
    } else if (response.status == 404 && (code.empty() || code == "EntryNotFound")) {
      return {.commit = !code.empty() && is_commit(file.commit) ? file.commit : ""};
    } else if (response.status >= 400) {
      refuse_response(revision, name, response);
    } else if (!is_described(file)) {
      fail("{}: the answer for {} lacks a valid commit, ETag or size; check HF_ENDPOINT and any proxy", endpoint_,
           name);
    } else {
      return file;
    }
  }
}

void HubServer::download(std::string_view name, const RemoteFile& file, int64_t offset, const Receive& receive) {
  const auto report = [&] {
    if (settings_.progress) settings_.progress({.file = name, .done = offset, .total = file.size});
  };
  int64_t furthest = offset;
  int failures = 0;
  while (offset < file.size) {
    bool started = false;
    HttpRequest request = request_for(file.commit, name);  // Again each time, since a redirect's signature expires.
    if (offset > 0) request.headers.push_back(fmt::format("Range: bytes={}-", offset));
    request.on_tick = [&] {
      if (offset < file.size) report();
    };
    request.on_body = [&](const HttpResponse& response, std::string_view bytes) {
      const int64_t start = std::exchange(started, true) ? offset : body_offset(response);
      const int64_t length = leading_number(response.header("content-length"));
      const bool is_other_file = response.status == 200 && length >= 0 && length != file.size;
      if (is_other_file || start < 0 || start > offset || std::ssize(bytes) > file.size - start) {
        fail("{}: sent something other than the {} bytes of {}; check HF_ENDPOINT and any proxy", endpoint_, file.size,
             name);
      }
      receive(start, bytes);
      offset = start + std::ssize(bytes);
    };
    HttpResponse response = send(request, [](const HttpResponse&) { return false; });
    if (offset == file.size) break;
    if (response.status / 100 == 2 && response.failure.empty()) response.failure = "the file ended early";
    if (!is_worth_retrying(response)) refuse_response(file.commit, name, response);
    failures = offset > furthest ? 1 : failures + 1;
    furthest = std::max(furthest, offset);
    back_off(name, response, failures, settings_.attempts);
  }
  report();
}

bool HubServer::has_its_hash(const RemoteFile& file, const std::filesystem::path& content) {
  const bool is_large = file.etag.size() == 64 && file.etag.find_first_not_of("0123456789abcdef") == std::string::npos;
  if (!is_large && !is_commit(file.etag)) return true;
  const SendPieces pieces = [&](const auto& receive) {
    if (!is_large) receive(fmt::format("blob {}{}", file.size, '\0'));
    read_in_pieces(content, receive);
  };
  std::string digits;
  SharedLibrary(module_path("http"))
      .function<decltype(burnish_digest)>("burnish_digest")(is_large ? "sha256" : "sha1", pieces, digits);
  return digits == file.etag;
}

HttpRequest HubServer::request_for(std::string_view revision, std::string_view name) const {
  return request_for(fmt::format("{}/resolve/{}/{}", home_, url_escaped(revision, "-._"), url_escaped(name, "-._/")));
}

HttpRequest HubServer::request_for(std::string url) const {
  return {.url = std::move(url),
          .headers = {"Accept-Encoding: identity"},
          .certificates = settings_.certificates,
          .timeout = settings_.timeout};
}

HttpResponse HubServer::send(HttpRequest request, const std::function<bool(const HttpResponse&)>& is_enough) {
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    HttpRequest step = request;
    if (!settings_.token.empty() && step.url.starts_with(origin_of(endpoint_))) {
      step.headers.push_back("Authorization: Bearer " + settings_.token);
    }
    HttpResponse response = client_->send(step);
    if (is_enough(response) || response.redirect.empty()) return response;
    request.url = response.redirect;
  }
  fail("{}: redirects more than {} times; check HF_ENDPOINT and any proxy", endpoint_, kMaxRedirects);
}

void HubServer::back_off(std::string_view name, const HttpResponse& response, int failures, int attempts) const {
  const std::string reason = response.failure.empty() ? describe_status(response) : response.failure;
  if (failures >= attempts) {
    fail("{}: {} cannot be fetched from {} ({}); check the network and run again, which resumes any download", repo_,
         name, endpoint_, reason);
  }
  const auto doubled = std::min(settings_.first_wait * (1 << std::min(failures - 1, 16)), kLongestWait);
  const auto wait = std::max<std::chrono::milliseconds>(doubled, wait_asked_for(response));
  if (settings_.notify) {
    settings_.notify(fmt::format("{}: {}: {}; trying again in {:g} s", repo_, name, reason, wait.count() / 1000.0));
  }
  std::this_thread::sleep_for(wait);
}

void HubServer::refuse_response(std::string_view revision, std::string_view name, const HttpResponse& response) const {
  const std::string code = response.header("x-error-code");
  const std::string_view token_advice = settings_.token.empty() ? "set HF_TOKEN to a token of your account"
                                                                : "check that your token is valid and may read it";
  if (code == "GatedRepo") {
    refuse("{}: is a gated {}; ask for access at {}, and {}", repo_, noun(), home_, token_advice);
  }
  if (code == "RevisionNotFound") refuse("{}: has no revision `{}`; give a branch, tag or commit", repo_, revision);
  if (code == "RepoNotFound" || response.status == 401 || response.status == 403 || response.status == 404) {
    refuse(
        "{0}: is no folder here, and {1} has no such {2} or denies access ({3}); check the name, and if the "
        "{2} is private, {4}",
        repo_, endpoint_, noun(), describe_status(response), token_advice);
  }
  fail("{}: {} answered {} for {}; check HF_ENDPOINT and any proxy", repo_, endpoint_, describe_status(response), name);
}

}  // namespace burnish
