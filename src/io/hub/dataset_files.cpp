#include <algorithm>
#include <optional>
#include <utility>

#include "core/error.h"
#include "io/hub.h"
#include "io/hub/cache.h"
#include "io/hub/server.h"
#include "io/json_field.h"
#include "platform/files.h"
#include "platform/saving.h"

namespace burnish {
namespace {

/// The Hub gives 1,000 entries a page, and advises against more than 100,000 files.
constexpr int kMostPages = 2000;

/// {"files": [...], "card": ...} of one commit.
Json fetch_listing(HubServer& server, const JsonField& info, const std::string& commit, const HubSettings& settings) {
  Json::Array files;
  std::string url = server.api_url("tree", commit) + "?recursive=true";
  for (int pages = 0; !url.empty(); ++pages) {
    if (pages == kMostPages) fail("{}: lists more than {} pages of files; check HF_ENDPOINT", settings.endpoint, pages);
    const ApiPage page = server.get(url, commit, settings.attempts);
    for (const JsonField& entry : JsonField(page.content, url).items()) {
      if (entry["type"].string() != "file") continue;
      if (!stays_inside_folder(entry["path"].string())) {
        entry["path"].reject("is not inside the data set's folder; do not use this data set");
      }
      files.push_back(entry["path"].json());
    }
    url = page.next;
  }
  return Json::Object{{"files", std::move(files)}, {"card", info["cardData"] ? info["cardData"].json() : Json()}};
}

}  // namespace

HubDataset::HubDataset(std::string name, std::string_view revision, HubSettings settings)
    : name_(std::move(name)), settings_(std::move(settings)) {
  if (revision.empty()) revision = "main";
  if (!stays_inside_folder(revision)) refuse("{}: `{}` is no revision; give a branch, tag or commit", name_, revision);
  const HubCache cache(name_, settings_, RepoKind::Dataset);
  commit_ = cache.commit_of(revision).value_or("");
  const bool is_cached = !commit_.empty() && path_exists(cache.listing(commit_));
  if (settings_.offline && !is_cached) {
    refuse(
        "{}: is no file or folder here, and Burnish has not fetched its revision `{}` from the Hub; unset "
        "HF_HUB_OFFLINE, or give the folder of a copy as `path`",
        name_, revision);
  }
  if (!settings_.offline) {
    try_or_use_cache(is_cached, settings_, [&] {
      HubServer server(name_, settings_, RepoKind::Dataset);
      const std::string url = server.api_url("revision", revision);
      const Json answer = server.get(url, revision, is_cached ? 1 : settings_.attempts).content;
      const JsonField info(answer, url);
      const std::string& commit = info["sha"].string();
      if (!is_commit(commit)) info["sha"].reject("is no commit; check HF_ENDPOINT and any proxy");
      if (!path_exists(cache.listing(commit))) {
        save_file(cache.listing(commit), fetch_listing(server, info, commit, settings_).dump());
      }
      make_folders(cache.snapshot(commit));  // huggingface_hub takes a reference without its snapshot for damage.
      cache.remember(revision, commit);
      commit_ = commit;
    });
  }
  const Json listing = read_json(cache.listing(commit_));
  const JsonField saved(listing, cache.listing(commit_).string());
  for (const JsonField& file : saved["files"].items()) files_.push_back(file.string());
  std::ranges::sort(files_);
  card_ = saved["card"].json();
}

std::vector<std::filesystem::path> HubDataset::fetch(const std::vector<std::string>& files) const {
  const HubCache cache(name_, settings_, RepoKind::Dataset);
  std::optional<HubServer> server;
  std::vector<std::filesystem::path> paths;
  for (const std::string& file : files) {
    if (path_exists(paths.emplace_back(cache.snapshot(commit_) / file))) continue;
    if (settings_.offline) refuse("{}: {} is not in the cache; unset HF_HUB_OFFLINE to download it", name_, file);
    if (!server) server.emplace(name_, settings_, RepoKind::Dataset);
    if (!cache.fetch(*server, commit_, file)) fail("{}: {} is listed but not served; check HF_ENDPOINT", name_, file);
  }
  return paths;
}

}  // namespace burnish
