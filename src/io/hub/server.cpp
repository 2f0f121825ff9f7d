#include "io/hub/server.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "core/error.h"
#include "platform/files.h"

namespace burnish {
namespace {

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
      connection_(settings),
      home_(endpoint_ + (kind == RepoKind::Model ? "" : "datasets/") + repo_) {}

std::string HubServer::api_url(std::string_view what, std::string_view revision) const {
  return fmt::format("{}api/{}/{}/{}/{}", endpoint_, kind_ == RepoKind::Model ? "models" : "datasets", repo_, what,
                     url_escaped(revision));
}

ApiPage HubServer::get(const std::string& url, std::string_view revision, int attempts) {
  constexpr std::string_view kName = "its list of files";
  for (int failures = 1;; ++failures) {
    std::string body;
    HttpRequest request = connection_.request_for(url);
    request.on_body = [&](const HttpResponse& /*response*/, std::string_view bytes) {
      if (body.append(bytes).size() <= kMaxPageBytes) return;
      fail("{}: answers with more than {} MiB; check HF_ENDPOINT and any proxy", url, kMaxPageBytes >> 20);
    };
    const HttpResponse response = connection_.send(request);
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
    const HttpResponse response = connection_.send(request_for(revision, name), [&file](const HttpResponse& step) {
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
    request.on_tick = [&](int64_t /*sent*/) {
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
    HttpResponse response = connection_.send(request);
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
  return digest_of(is_large ? "sha256" : "sha1", pieces) == file.etag;
}

HttpRequest HubServer::request_for(std::string_view revision, std::string_view name) const {
  return connection_.request_for(
      fmt::format("{}/resolve/{}/{}", home_, url_escaped(revision), url_escaped(name, "-._/")));
}

void HubServer::back_off(std::string_view name, const HttpResponse& response, int failures, int attempts) const {
  if (failures >= attempts) {
    fail("{}: {} cannot be fetched from {} ({}); check the network and run again, which resumes any download", repo_,
         name, endpoint_, connection_.describe(response));
  }
  connection_.back_off(fmt::format("{}: {}", repo_, name), response, failures);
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
        repo_, endpoint_, noun(), connection_.describe(response), token_advice);
  }
  fail("{}: {} answered {} for {}; check HF_ENDPOINT and any proxy", repo_, endpoint_, connection_.describe(response),
       name);
}

}  // namespace burnish
