#include "io/hub/repository.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "io/base64.h"
#include "io/hub/large_files.h"

namespace burnish {
namespace {

constexpr std::string_view kMainBranch = "main";
constexpr int kConflict = 409;

std::string commit_line(std::string_view key, Json::Object value) {
  return Json(Json::Object{{"key", key}, {"value", std::move(value)}}).dump() + '\n';
}

}  // namespace

HubRepository::HubRepository(std::string name, std::string branch, bool makes_private, const HubSettings& settings)
    : name_(std::move(name)),
      branch_(std::move(branch)),
      open_branch_(branch_),
      client_(name_, settings),
      is_private_(makes_private) {
  if (name_.find('/') == std::string::npos) find_owner();
  create(makes_private);
  if (!list_files() && branch_ != kMainBranch) {
    open_branch_ = kMainBranch;
    list_files();
  }
  const UploadFile trial("README.md", "\n");
  modes_of({&trial, 1});  // Asking how to upload takes the right to write, and changes nothing.
}

std::string HubRepository::url() const {
  return client_.endpoint() + name_ + (branch_ == kMainBranch ? "" : "/tree/" + url_escaped(branch_));
}

std::string HubRepository::api_url(std::string_view action) const {
  return fmt::format("{}api/models/{}/{}/{}", client_.endpoint(), name_, action, url_escaped(open_branch_));
}

void HubRepository::find_owner() {
  const HubCall call{"the question for the token's user", client_.endpoint() + "api/whoami-v2"};
  client_.read(call, client_.send(call), [&](const JsonField& user) {
    name_ = fmt::format("{}/{}", user["name"].string(), name_);
    if (!is_hub_name(name_)) user["name"].reject("is no user's");
  });
}

void HubRepository::create(bool is_private) {
  const size_t slash = name_.find('/');
  const std::string wish = Json(Json::Object{{"name", name_.substr(slash + 1)},
                                             {"organization", name_.substr(0, slash)},
                                             {"visibility", is_private ? "private" : "public"}})
                               .dump();
  const HubCall call{"a new repository", client_.endpoint() + "api/repos/create", "POST", wish};
  HubAnswer answer = client_.send(call);
  for (int failures = 1;
       answer.status == kConflict && answer.error_body.find("conflicting operation") != std::string::npos; ++failures) {
    client_.back_off(call, answer, failures);
    answer = client_.send(call);
  }
  is_new_ = answer.is_ok();
  if (is_new_ || answer.status == kConflict) return;
  // A token may be good for one repository, and yet make none.
  const bool is_denied = answer.status == 401 || answer.status == 403;
  if (!is_denied || !client_.send(listing_call(kMainBranch)).is_ok()) client_.reject(call, answer);
}

void HubRepository::create_branch() {
  open_branch_ = branch_;
  const HubCall call{"a new branch", api_url("branch"), "POST", "{}"};
  const HubAnswer answer = client_.send(call);
  if (!answer.is_ok() && answer.status != kConflict) client_.reject(call, answer);
}

HubCall HubRepository::listing_call(std::string_view branch) const {
  const std::string whole = fmt::format("{}api/models/{}", client_.endpoint(), name_);
  return {"the list of its files", branch == kMainBranch ? whole : api_url("revision")};
}

bool HubRepository::list_files() {
  const HubCall call = listing_call(open_branch_);
  const HubAnswer answer = client_.send(call);
  if (answer.status == 404) return false;
  client_.read(call, answer, [&](const JsonField& listing) {
    is_private_ = listing["private"].boolean();
    head_ = listing["sha"].string_or("");
    files_.clear();
    if (!listing["siblings"]) return;
    for (const JsonField& file : listing["siblings"].items()) files_.insert(file["rfilename"].string());
  });
  return true;
}

std::string HubRepository::read(const std::string& file) {
  const std::string url =
      fmt::format("{}{}/resolve/{}/{}", client_.endpoint(), name_, url_escaped(open_branch_), url_escaped(file));
  return client_.require({"the download of " + file, url}).body;
}

HubRepository::Modes HubRepository::modes_of(std::span<const UploadFile> files) {
  constexpr size_t kSampleBytes = 512;
  constexpr size_t kFilesAtOnce = 256;
  Modes modes;
  for (size_t first = 0; first < files.size(); first += kFilesAtOnce) {
    const auto some = files.subspan(first, std::min(kFilesAtOnce, files.size() - first));
    Json::Array list;
    for (const UploadFile& file : some) {
      list.emplace_back(Json::Object{
          {"path", file.name()}, {"sample", to_base64(file.content().substr(0, kSampleBytes))}, {"size", file.size()}});
    }
    const std::string question = Json(Json::Object{{"files", std::move(list)}}).dump();
    const HubCall call{"an upload", api_url("preupload"), "POST", question};
    client_.read(call, client_.send(call), [&](const JsonField& answer) {
      for (const JsonField& file : answer["files"].items()) {
        modes[file["path"].string()] = {.is_large = file["uploadMode"].string() == "lfs",
                                        .is_ignored = file["shouldIgnore"].boolean_or(false),
                                        .present_hash = file["oid"].string_or("")};
      }
      for (const UploadFile& file : some) {
        if (!modes.contains(file.name())) answer["files"].reject("lacks " + file.name());
      }
    });
  }
  return modes;
}

std::string HubRepository::stage(const UploadFile& file, const Mode& mode) {
  if (mode.is_large && file.size() > 0) {
    std::string& sha256 = sha256s_[file.name()];
    if (sha256.empty()) {
      sha256 = digest_of("sha256", [&](const auto& receive) {
        file.read([&](std::string_view piece) {
          receive(piece);
          client_.report();
        });
      });
      if (sha256 != mode.present_hash) store_large_file(client_, name_, branch_, file, sha256);
    }
    if (sha256 == mode.present_hash) return "";
    return commit_line("lfsFile", {{"path", file.name()}, {"algo", "sha256"}, {"oid", sha256}, {"size", file.size()}});
  }
  if (file.content().size() > kMaxWholeFileBytes) {
    fail("{}: wants {} inside the commit, which takes at most {} MiB; check HF_ENDPOINT", client_.endpoint(),
         file.name(), kMaxWholeFileBytes >> 20);
  }
  const std::string name_in_git = digest_of("sha1", [&](const auto& receive) {
    receive(fmt::format("blob {}{}", file.size(), '\0'));
    receive(file.content());
  });
  if (name_in_git == mode.present_hash) return "";
  return commit_line("file", {{"path", file.name()}, {"encoding", "base64"}, {"content", to_base64(file.content())}});
}

std::string HubRepository::commit(std::span<const UploadFile> added, const std::set<std::string>& removed,
                                  std::string_view message) {
  if (open_branch_ != branch_) create_branch();
  sha256s_.clear();
  // A commit may go through although its answer is lost, so each attempt asks again what is missing.
  for (int failures = 1;; ++failures) {
    const Modes modes = modes_of(added);
    for (const auto& [file, mode] : modes) {
      if (mode.is_ignored) refuse("{}: its .gitignore leaves out {}; remove that line there", name_, file);
    }
    std::string changes;
    for (const UploadFile& file : added) changes += stage(file, modes.at(file.name()));
    for (const std::string& file : removed) {
      if (files_.contains(file)) changes += commit_line("deletedFile", {{"path", file}});
    }
    if (changes.empty()) return failures == 1 ? "" : head_;

    const std::string lines = commit_line("header", {{"summary", message}, {"description", ""}}) + changes;
    const HubCall call{.purpose = "the commit",
                       .url = api_url("commit"),
                       .method = "POST",
                       .body = lines,
                       .content_type = "application/x-ndjson",
                       .may_repeat = false};
    const HubAnswer answer = client_.send_once(call);
    if (!is_worth_retrying(answer)) {
      client_.read(call, answer, [&](const JsonField& made) { head_ = made["commitOid"].string(); });
      return head_;
    }
    client_.back_off(call, answer, failures);
    list_files();
  }
}

}  // namespace burnish
