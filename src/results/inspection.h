// Finds checkpoints and says whether a saved folder is whole, whichever trainer wrote it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "results/manifest.h"

namespace burnish {

inline constexpr std::string_view kOptimizerFile = "optimizer.safetensors";
inline constexpr std::string_view kStateFile = "trainer_state.json";
/// In `output_dir` from a run's first step until its result is saved. It names the subfolder for the earlier result.
inline constexpr std::string_view kUnfinishedFile = ".unfinished";

struct CheckpointFolder {
  std::filesystem::path path;
  int64_t step = 0;
};

/// "checkpoint-20".
std::string checkpoint_name(int64_t step);

/// The N of a path that ends in checkpoint-N.
std::optional<int64_t> checkpoint_step(const std::filesystem::path& path);

/// The checkpoint-N in `folder`, whole or not, oldest first. None if there is no such folder.
std::vector<CheckpointFolder> list_checkpoints(const std::filesystem::path& folder);

/// The same folder without a closing slash or dots, so that it has a name and a parent.
std::filesystem::path with_parent(const std::filesystem::path& folder);

/// Whether the folder has any file of an adapter or a model.
bool holds_weights(const std::filesystem::path& folder);

struct Inspection {
  std::vector<std::string> problems;  ///< Each starts with a file's path. None if the folder is whole.
  std::optional<Manifest> manifest;   ///< Without one, only the files' structure was checked.
};

using ChooseFiles = std::function<bool(std::string_view name)>;

/// Reads the files of a checkpoint, adapter or model, and none of its subfolders. With a manifest, it reads only those
/// that `is_wanted`, if that is set. Throws a LaterFormat if it cannot tell.
Inspection inspect_folder(const std::filesystem::path& folder, const ChooseFiles& is_wanted = {});

/// The manifest's `run`, which is the same in all that one run saves. Null if the folder has no sound manifest.
Json run_of(const std::filesystem::path& folder);

/// Whether the last run that began in this output folder has saved no result.
bool has_unfinished_run(const std::filesystem::path& folder);

/// False if either does not exist.
bool is_same_folder(const std::filesystem::path& one, const std::filesystem::path& other);

/// Whether `inner` exists, and is `outer` or somewhere below it.
bool lies_within(const std::filesystem::path& inner, const std::filesystem::path& outer);

/// Reads JSON as Python writes it, taking NaN and Infinity for null.
Json read_python_json(const std::filesystem::path& path);

}  // namespace burnish
