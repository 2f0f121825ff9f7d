#include "results/inspection.h"

#include <algorithm>
#include <charconv>
#include <functional>

#include "core/error.h"
#include "io/json_field.h"
#include "io/safetensors.h"
#include "platform/files.h"
#include "weights/peft_adapter.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kCheckpointPrefix = "checkpoint-";
constexpr std::string_view kPickledAdapterFile = "adapter_model.bin";
constexpr std::string_view kPickledWeightsFile = "pytorch_model.bin";
constexpr std::string_view kPickledIndexFile = "pytorch_model.bin.index.json";

bool has(const fs::path& folder, std::string_view name) { return path_exists(saved_file(folder, name)); }

/// Notes what `check` finds wrong, without the remedy.
void attempt(Inspection& inspection, const std::function<void()>& check) {
  try {
    check();
  } catch (const LaterFormat&) {
    throw;
  } catch (const Error& error) {
    inspection.problems.push_back(error.diagnostic().cause());
  }
}

bool require(Inspection& inspection, const fs::path& folder, std::string_view name) {
  if (has(folder, name)) return true;
  inspection.problems.push_back(fmt::format("{}: is missing", (folder / name).string()));
  return false;
}

/// PyTorch's files are zip archives, which end with a record of their contents.
void check_archive(const fs::path& path) {
  constexpr size_t kLongestRecord = 22 + 65535;
  const MappedFile file(path);
  const std::string_view bytes = file.text();
  if (bytes.empty()) refuse("{}: is empty; copy it again", path.string());
  if (!bytes.starts_with("PK\x03\x04")) return;
  if (bytes.find("PK\x05\x06", bytes.size() - std::min(bytes.size(), kLongestRecord)) != std::string_view::npos) return;
  refuse("{}: is cut off: the archive has no end; copy it again", path.string());
}

void check_structure(Inspection& inspection, const fs::path& folder) {
  if (has(folder, kOptimizerFile)) require(inspection, folder, kManifestFile);  // No other trainer writes that file.
  if (checkpoint_step(folder)) require(inspection, folder, kStateFile);
  if (has(folder, kAdapterConfigFile) || has(folder, kAdapterFile)) {
    require(inspection, folder, kAdapterConfigFile);
    if (!has(folder, kPickledAdapterFile)) require(inspection, folder, kAdapterFile);
  } else if (has(folder, kWeightsIndexFile) || has(folder, kPickledIndexFile)) {
    const fs::path index = saved_file(folder, has(folder, kWeightsIndexFile) ? kWeightsIndexFile : kPickledIndexFile);
    for (const std::string& shard : read_shard_names(index)) require(inspection, folder, shard);
  } else if (!has(folder, kWeightsFile) && !has(folder, kPickledWeightsFile)) {
    inspection.problems.push_back(fmt::format("{}: has no weights", folder.string()));
  }
  for (const fs::path& name : names_in_folder(folder)) {
    if (name.string().starts_with('.')) continue;  // macOS adds a `._` file for each one that it copies.
    const fs::path type = name.extension();
    attempt(inspection, [&] {
      if (type == ".safetensors") Safetensors::open_file(folder / name);
      if (type == ".json") read_python_json(folder / name);
      if (type == ".pt" || type == ".pth" || type == ".bin") check_archive(folder / name);
    });
  }
}

}  // namespace

std::string checkpoint_name(int64_t step) { return fmt::format("{}{}", kCheckpointPrefix, step); }

std::optional<int64_t> checkpoint_step(const fs::path& path) {
  const std::string name = path.filename();
  if (!name.starts_with(kCheckpointPrefix)) return std::nullopt;
  int64_t step = -1;
  std::from_chars(name.data() + kCheckpointPrefix.size(), name.data() + name.size(), step);
  return step >= 0 && name == checkpoint_name(step) ? std::optional(step) : std::nullopt;
}

std::vector<CheckpointFolder> list_checkpoints(const fs::path& folder) {
  std::vector<CheckpointFolder> found;
  if (std::error_code ignored; !fs::is_directory(folder, ignored)) return found;
  for (const fs::path& name : names_in_folder(folder)) {
    if (const auto step = checkpoint_step(name)) found.push_back({.path = folder / name, .step = *step});
  }
  std::ranges::sort(found, {}, &CheckpointFolder::step);
  return found;
}

fs::path with_parent(const fs::path& folder) {
  fs::path path = folder.has_filename() ? folder : folder.parent_path();
  if (path.filename() == "." || path.filename() == "..") path = fs::weakly_canonical(path);
  return path.has_parent_path() ? path : "." / path;
}

bool holds_weights(const fs::path& folder) {
  const auto names = {kAdapterFile,      kAdapterConfigFile,  kPickledAdapterFile, kWeightsFile,
                      kWeightsIndexFile, kPickledWeightsFile, kPickledIndexFile};
  return std::ranges::any_of(names, [&](std::string_view name) { return has(folder, name); }) || sound_manifest(folder);
}

Inspection inspect_folder(const fs::path& folder, const ChooseFiles& is_wanted) {
  Inspection inspection;
  attempt(inspection, [&] {
    if (!has_manifest(folder)) {
      check_structure(inspection, folder);
      return;
    }
    inspection.manifest = read_manifest(saved_file(folder, kManifestFile));
    for (const FileDigest& file : inspection.manifest->files) {
      if ((is_wanted && !is_wanted(file.name)) || !require(inspection, folder, file.name)) continue;
      attempt(inspection, [&] { check_digest(saved_file(folder, file.name), file); });
    }
  });
  return inspection;
}

Json run_of(const fs::path& folder) {
  const std::optional<Manifest> manifest = sound_manifest(folder);
  const Json* run = manifest ? manifest->content.find("run") : nullptr;
  return run != nullptr ? *run : Json();
}

bool has_unfinished_run(const fs::path& folder) {
  if (has(folder, kUnfinishedFile)) return true;
  const std::vector<CheckpointFolder> checkpoints = list_checkpoints(folder);
  if (checkpoints.empty()) return false;
  if (!holds_weights(folder)) return true;
  const std::optional<Manifest> last = sound_manifest(checkpoints.back().path);
  // A run of format 1 left no mark. After a later one, the user has removed the result's manifest.
  if (!last || (last->version > 1 && !has_manifest(folder))) return false;
  return run_of(checkpoints.back().path) != run_of(folder);
}

bool is_same_folder(const fs::path& one, const fs::path& other) {
  std::error_code missing;
  return fs::equivalent(one, other, missing);
}

bool lies_within(const fs::path& inner, const fs::path& outer) {
  if (!path_exists(inner)) return false;
  for (fs::path above = fs::canonical(inner); above.has_relative_path(); above = above.parent_path()) {
    if (is_same_folder(above, outer)) return true;
  }
  return false;
}

Json read_python_json(const fs::path& path) {
  const MappedFile file(path);
  std::string json;
  bool in_string = false;
  for (std::string_view rest = file.text(); !rest.empty();) {
    size_t length = 0;
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (!in_string && rest.starts_with(word)) length = word.size();
    }
    if (length > 0) {
      json += "null";
    } else {
      if (rest[0] == '"') in_string = !in_string;
      length = std::min<size_t>(rest[0] == '\\' ? 2 : 1, rest.size());
      json += rest.substr(0, length);
    }
    rest.remove_prefix(length);
  }
  return parse_json(json, path.string());
}

}  // namespace burnish
