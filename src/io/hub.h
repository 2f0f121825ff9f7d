// Finds models and data sets by their Hub names. Downloads go into the cache that huggingface_hub uses, in its layout
// and under its locks, so that each finds what the other fetched.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/notify.h"
#include "io/json.h"

namespace burnish {

struct DownloadProgress {
  std::string_view file;
  int64_t done = 0;   ///< Bytes. A file's last report has done == total.
  int64_t total = 0;  ///< Bytes.
};

struct HubSettings {
  std::string endpoint = "https://huggingface.co";
  std::filesystem::path cache;
  std::string token;
  std::string certificates;  ///< A CA bundle or folder; empty for the system's.
  bool offline = false;
  int attempts = 6;                            ///< In a row that bring no new byte.
  std::chrono::milliseconds first_wait{1000};  ///< Before the second attempt; it doubles each time.
  std::chrono::seconds timeout{10};            ///< For connecting, and for a transfer that has stalled.
  Notify notify;                               ///< May be empty.
  /// Called often, so throttle any display. May be empty. An exception from it stops the download.
  std::function<void(const DownloadProgress&)> progress;
};

/// From HF_ENDPOINT, HF_HOME, HF_HUB_CACHE, HF_TOKEN or the token file, HF_HUB_OFFLINE and the CA bundle variables.
HubSettings hub_settings_from_environment();

/// "name" or "owner/name", by the Hub's rules.
bool is_hub_name(std::string_view name);

/// A model's files on this machine. They come in two stages, since the data can be checked without the weights.
class ModelFiles {
 public:
  /// `model` is a folder or a Hub name; `revision` a branch, tag or commit, or empty for main. Fetches the
  /// configuration, tokenizer and chat template files. Throws an InputError if the model is missing or gated.
  ModelFiles(std::string model, std::string_view revision, HubSettings settings);

  /// Holds config.json.
  const std::filesystem::path& folder() const { return folder_; }

  /// Puts the safetensors files of the same commit into the folder, if they are not there.
  void fetch_weights() const;

 private:
  std::string model_;
  HubSettings settings_;
  std::filesystem::path folder_;
  std::string commit_;  ///< Empty for a model given as a folder.
};

/// A folder as it is; or for a name on the Hub, the folder into which that adapter is downloaded.
std::filesystem::path find_adapter(const std::string& folder_or_name, const HubSettings& settings);

/// One commit of a data set on the Hub.
class HubDataset {
 public:
  /// `name` passes is_hub_name; `revision` is as for a model. Fetches the list of files, but none of them. Throws an
  /// InputError if the data set is missing.
  HubDataset(std::string name, std::string_view revision, HubSettings settings);

  /// Sorted paths, none of which leads out of a folder.
  const std::vector<std::string>& files() const { return files_; }

  /// The YAML at the top of its README.md, or null.
  const Json& card() const { return card_; }

  /// Downloads those of `files` that are not in the cache, and says where each is.
  std::vector<std::filesystem::path> fetch(const std::vector<std::string>& files) const;

 private:
  std::string name_;
  HubSettings settings_;
  std::string commit_;
  std::vector<std::string> files_;
  Json card_;
};

}  // namespace burnish
