#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "io/hub.h"
#include "io/hub/server.h"

namespace burnish {

/// One model's or data set's part of the Hugging Face cache:
///
///   models--<owner>--<name>/refs/<revision>             holds a commit
///                           blobs/<etag>                content; <etag>.burnish-partial while it arrives
///                           snapshots/<commit>/<file>   a relative link to a blob
///                           .no_exist/<commit>/<file>   empty: the commit has no such file
///   .locks/models--<owner>--<name>/<etag>.lock          held with flock(2) while a blob is written
///
/// A data set's folders start with datasets--, and Burnish adds .listings/<commit>.json to them.
class HubCache {
 public:
  HubCache(std::string_view repo, const HubSettings& settings, RepoKind kind = RepoKind::Model);

  /// The commit that a revision stood for when it was last fetched.
  std::optional<std::string> commit_of(std::string_view revision) const;
  void remember(std::string_view revision, std::string_view commit) const;

  std::filesystem::path snapshot(std::string_view commit) const { return root_ / "snapshots" / commit; }
  std::filesystem::path listing(const std::string& commit) const { return root_ / ".listings" / (commit + ".json"); }

  /// Makes sure that the commit's file is in its snapshot. Returns false if the commit has no such file.
  bool fetch(HubServer& server, std::string_view commit, std::string_view name) const;

 private:
  void download(HubServer& server, std::string_view name, const RemoteFile& file) const;

  const HubSettings& settings_;
  std::filesystem::path root_;
};

/// Runs `update`. If that fails and there is a cached copy to go on with, the error becomes a notice.
void try_or_use_cache(bool is_cached, const HubSettings& settings, const std::function<void()>& update);

}  // namespace burnish
