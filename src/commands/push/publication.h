// The files of a result that go to the Hub, and those there that they replace.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "commands/shipment.h"
#include "io/hub/upload_file.h"

namespace burnish {

/// What others can call a model: its name on the Hub, also if it lies in the cache, or else its folder's last part.
struct PublicName {
  std::string name;
  bool is_on_hub = false;
};

PublicName public_name_of(const std::string& folder_or_name);

/// The weights in the folder with their config and tokenizer, without local paths, and a manifest of just those. With
/// `rewrites_prompting`, the tokenizer's files are the shipment's. Refuses a file that differs from its manifest.
std::vector<UploadFile> files_of_weights(const std::filesystem::path& folder, Shipment& shipment,
                                         bool rewrites_prompting);

bool is_adapter_weights(std::string_view name);
bool is_model_weights(std::string_view name);

/// Those of a repository's files that belong to its earlier weights, and would pass for part of the new ones.
std::set<std::string> superseded_files(const std::set<std::string>& present, const std::vector<UploadFile>& added);

}  // namespace burnish
