// Writing to a model's repository, with the requests that huggingface_hub makes when it does not use Xet.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/hub/upload_client.h"
#include "io/hub/upload_file.h"

namespace burnish {

/// The token of the environment or the login file, even if HF_HUB_DISABLE_IMPLICIT_TOKEN keeps it from downloads.
std::string hub_token_for_uploads();

/// One branch. Throws an InputError if the Hub denies access, and an Error if it cannot be reached.
class HubRepository {
 public:
  /// Makes the repository if need be, and proves that the token may write there. `name` passes
  /// is_hub_name; without an owner it is the token's user's. The settings must outlive this.
  HubRepository(std::string name, std::string branch, bool makes_private, const HubSettings& settings);

  /// With its owner.
  const std::string& name() const { return name_; }
  const std::string& branch() const { return branch_; }
  std::string url() const;
  bool is_private() const { return is_private_; }
  bool is_new() const { return is_new_; }
  /// As they were before any commit.
  const std::set<std::string>& files() const { return files_; }

  /// Of a small file that is there.
  std::string read(const std::string& file);

  /// Adds and removes these all at once, and returns the commit. Makes none if nothing would change.
  std::string commit(std::span<const UploadFile> added, const std::set<std::string>& removed, std::string_view message);

 private:
  /// How the Hub would take a file.
  struct Mode {
    bool is_large = false;
    bool is_ignored = false;
    std::string present_hash;  ///< Of the file of that name, if there is one.
  };
  using Modes = std::map<std::string, Mode>;

  std::string api_url(std::string_view action) const;
  void find_owner();
  void create(bool is_private);
  void create_branch();
  HubCall listing_call(std::string_view branch) const;
  /// False if the branch is not there.
  bool list_files();
  Modes modes_of(std::span<const UploadFile> files);
  /// A line of the commit, or nothing if the file is there already.
  std::string stage(const UploadFile& file, const Mode& mode);

  std::string name_;
  std::string branch_;
  std::string open_branch_;  ///< That, or until a commit makes it, the one that it will start from.
  UploadClient client_;
  bool is_private_ = true;
  bool is_new_ = false;
  std::string head_;  ///< The branch's last commit.
  std::set<std::string> files_;
  std::map<std::string, std::string> sha256s_;  ///< By name, of the large files that were stored.
};

}  // namespace burnish
