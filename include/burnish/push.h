// Uploading a result to the Hugging Face Hub. docs/hub.md describes what is sent.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "burnish/config.h"
#include "burnish/error.h"
#include "burnish/observer.h"

namespace burnish {

struct PushOptions {
  /// "adapter", "merged" or "gguf". Empty for the result as it was trained: an adapter, or a whole model.
  std::string part{};
  /// For "gguf", as in ExportOptions. Empty for the types that have been exported, or else q4_k_m.
  std::string quantization{};
  /// Where a merged model or GGUF files are written first, instead of `output_dir`/merged or `output_dir`/gguf.
  std::filesystem::path folder{};
  std::string repository{};          ///< "owner/name" or "name", instead of `hub_model_id`.
  std::string revision{};            ///< A branch, instead of `hub_revision`.
  std::optional<bool> is_private{};  ///< Instead of `hub_private_repo`.
  std::string token{};               ///< Instead of HF_TOKEN or the token file.
  std::string commit_message{};
};

struct PushResult {
  std::string repository;  ///< With its owner.
  std::string url;         ///< Of the repository's page.
  std::string commit;      ///< Empty if the repository held all of it already.
  bool is_private = true;
  std::vector<std::string> files;  ///< Their names in the repository.
  int64_t bytes = 0;               ///< Of those files.
};

/// Uploads the config's result in one commit. If it fails, the repository's files are as they were, and another call
/// sends only what has not arrived.
PushResult push(const ConfigSource& source, const PushOptions& options, Observer& observer);

/// Makes the repository if there is none, and throws unless the token may write to it. `push` does this first, and so
/// does training with `hub_model_id`. The config need not have a result yet.
void check_push_access(const ConfigSource& source, const PushOptions& options, Observer& observer);

}  // namespace burnish
