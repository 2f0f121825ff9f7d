#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "io/hub/connection.h"

namespace burnish {

/// What the Hub says of one file at one revision.
struct RemoteFile {
  bool found = false;
  std::string commit;  ///< Of a file that was not found: empty unless the Hub vouches that this commit lacks it.
  std::string etag;    ///< Names the content. Safe as a file name.
  int64_t size = 0;
};

enum class RepoKind : uint8_t { Model, Dataset };

struct ApiPage {
  Json content;
  std::string next;  ///< The URL of the next page, if there is one.
};

/// Whether `text` is 40 hexadecimal digits.
bool is_commit(std::string_view text);

/// One model or data set on the Hub. A model needs only /resolve/ URLs, which mirrors serve too. Throws an InputError
/// if it is missing or gated, and an Error if the Hub cannot be reached.
class HubServer {
 public:
  /// Receives the bytes that start at `offset`. The offset goes back to 0 if the server cannot resume.
  using Receive = std::function<void(int64_t offset, std::string_view bytes)>;

  HubServer(std::string repo, const HubSettings& settings, RepoKind kind = RepoKind::Model);

  /// `what` is "revision" or "tree".
  std::string api_url(std::string_view what, std::string_view revision) const;
  ApiPage get(const std::string& url, std::string_view revision, int attempts);

  RemoteFile describe(std::string_view revision, std::string_view name, int attempts);

  /// Delivers the file's bytes from `offset` to its end.
  void download(std::string_view name, const RemoteFile& file, int64_t offset, const Receive& receive);

  /// Whether the content has the hash that the file's ETag is: a large file's SHA-256, or a small one's name in Git.
  /// An ETag of any other form says nothing.
  static bool has_its_hash(const RemoteFile& file, const std::filesystem::path& content);

 private:
  HttpRequest request_for(std::string_view revision, std::string_view name) const;

  /// Waits before the next attempt, or throws if there is none.
  void back_off(std::string_view name, const HttpResponse& response, int failures, int attempts) const;

  [[noreturn]] void refuse_response(std::string_view revision, std::string_view name,
                                    const HttpResponse& response) const;

  std::string_view noun() const { return kind_ == RepoKind::Model ? "model" : "data set"; }

  std::string repo_;
  RepoKind kind_;
  const HubSettings& settings_;
  HubConnection connection_;
  const std::string& endpoint_ = connection_.endpoint();
  std::string home_;  ///< The URL of its page.
};

}  // namespace burnish
