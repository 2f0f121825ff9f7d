#include "commands/push/publication.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "platform/hash.h"
#include "results/inspection.h"
#include "results/result_files.h"
#include "weights/model_files.h"
#include "weights/peft_adapter.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kModelConfigFile = "config.json";

bool has(const auto& names, std::string_view name) { return std::ranges::count(names, name) > 0; }

/// Whether it is the name of something that a result needs to be loaded and prompted. Nothing else is uploaded.
bool belongs_to_weights(std::string_view name) {
  constexpr std::string_view kConfigs[] = {kAdapterConfigFile, kModelConfigFile, kBaseConfigFile,
                                           kGenerationConfigFile};
  return name == kAdapterFile || is_weights_file(name) || has(kConfigs, name) || has(kTokenizerFiles, name) ||
         has(kProcessorFiles, name);
}

/// transformers and PEFT note where they found a model and its tokenizer's files. Returns whether there was a path.
bool remove_paths(Json& json) {
  auto* members = json.get_if<Json::Object>();
  if (members == nullptr) return false;
  bool had_path = std::erase_if(*members, [](const auto& member) {
                    const auto* text = member.second.template get_if<std::string>();
                    const bool is_place = member.first.ends_with("_file") || member.first == "cache_dir";
                    return is_place && text != nullptr && text->find('/') != std::string::npos;
                  }) > 0;
  for (auto& [key, value] : *members) {
    auto* text = value.get_if<std::string>();
    if (text == nullptr || !key.ends_with("name_or_path")) {
      had_path |= remove_paths(value);
    } else if (std::string name = public_name_of(*text).name; name != *text) {
      *text = std::move(name);
      had_path = true;
    }
  }
  return had_path;
}

UploadFile without_paths(UploadFile file) {
  if (!file.name().ends_with("config.json")) return file;
  Json json = parse_json(file.content(), file.name());
  if (!remove_paths(json)) return file;
  return {file.name(), json.dump(2) + '\n'};
}

FileDigest digest_of(const UploadFile& file) {
  Hasher hasher;
  file.read([&](std::string_view piece) { hasher.add(piece); });
  return {file.name(), file.size(), hasher.digest()};
}

/// A folder may hold the user's other files too, and only a manifest tells them apart.
std::vector<std::string> names_in(const fs::path& folder, const std::optional<Manifest>& manifest) {
  std::vector<std::string> names;
  if (manifest) {
    for (const FileDigest& file : manifest->files) names.push_back(file.name);
  } else {
    for (const fs::path& name : names_in_folder(folder)) names.push_back(name);
  }
  const bool is_adapter = has(names, kAdapterConfigFile);
  std::erase_if(names, [&](const std::string& name) {
    return !belongs_to_weights(name) || (is_adapter && (is_weights_file(name) || name == kModelConfigFile));
  });
  return names;
}

}  // namespace

PublicName public_name_of(const std::string& folder_or_name) {
  if (folder_or_name.empty()) return {};
  if (is_hub_name(folder_or_name) && !path_exists(folder_or_name)) return {folder_or_name, true};
  constexpr std::string_view kCached = "models--";  // As in models--owner--name/snapshots/commit.
  const fs::path folder = with_parent(fs::absolute(folder_or_name));
  const std::string name = folder.parent_path().parent_path().filename();
  if (folder.parent_path().filename() != "snapshots" || !name.starts_with(kCached)) return {folder.filename()};
  const std::string_view whole = std::string_view(name).substr(kCached.size());
  const size_t dashes = whole.find("--");
  if (dashes == std::string_view::npos) return {std::string(whole), true};
  return {fmt::format("{}/{}", whole.substr(0, dashes), whole.substr(dashes + 2)), true};
}

std::vector<UploadFile> files_of_weights(const fs::path& folder, Shipment& shipment, bool rewrites_prompting) {
  std::optional<Manifest> manifest;
  if (has_manifest(folder)) manifest = read_manifest(saved_file(folder, kManifestFile));
  std::optional<ResultRecord> record = manifest ? read_record(*manifest, folder) : std::nullopt;
  std::vector<UploadFile> files;
  std::vector<FileDigest> digests;
  const auto add = [&](UploadFile file) {
    files.push_back(without_paths(std::move(file)));
    digests.push_back(digest_of(files.back()));
  };

  if (rewrites_prompting) {
    const Prompting& prompting = shipment.prompting();
    const auto kind = shipment.is_adapter() ? ResultFiles::Kind::Adapter : ResultFiles::Kind::WholeModel;
    const ResultFiles own(shipment.source(), shipment.model(), prompting, kind);
    for (const TokenizerFile& file : own.files()) add({file.name, file.content});
    if (record) record->variables = prompting.variables();
    if (record) record->is_single_turn = prompting.is_single_turn();
  }
  for (const std::string& name : names_in(folder, manifest)) {
    const bool is_rewritten = has(kTokenizerFiles, name) || std::ranges::count(files, name, &UploadFile::name) > 0;
    if (rewrites_prompting && is_rewritten) continue;
    UploadFile file(saved_file(folder, name));
    if (manifest && digest_of(file).hash != std::ranges::find(manifest->files, name, &FileDigest::name)->hash) {
      refuse({ErrorCode::DamagedFiles}, "{}: has changed since it was written; restore it, or take a checkpoint",
             (folder / name).string());
    }
    add(std::move(file));
  }

  Json::Object fields;
  if (manifest && manifest->content.find("merged") != nullptr) fields.emplace_back("merged", true);
  if (record) fields.emplace_back("result", to_json(*record));
  files.emplace_back(kManifestFile, manifest_text(digests, fields));
  return files;
}

bool is_adapter_weights(std::string_view name) { return name == kAdapterFile || name == "adapter_model.bin"; }

bool is_model_weights(std::string_view name) {
  return is_weights_file(name) || (name.starts_with("pytorch_model") && name.find('/') == std::string_view::npos);
}

std::set<std::string> superseded_files(const std::set<std::string>& present, const std::vector<UploadFile>& added) {
  std::set<std::string> names;
  for (const std::string& name : present) {
    const bool is_template = name.starts_with(fmt::format("{}/", kNamedTemplatesFolder));
    if (belongs_to_weights(name) || is_adapter_weights(name) || is_model_weights(name) || is_template)
      names.insert(name);
  }
  for (const UploadFile& file : added) names.erase(file.name());
  return names;
}

}  // namespace burnish
