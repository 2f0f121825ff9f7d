#include <algorithm>

#include "burnish/commands.h"
#include "commands/export.h"
#include "core/error.h"
#include "io/safetensors.h"
#include "platform/files.h"
#include "results/inspection.h"
#include "results/making_way.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

VerifyResult::Part examine(const fs::path& folder) {
  Inspection inspection = inspect_folder(folder);
  return {.path = folder, .problems = std::move(inspection.problems), .has_hashes = inspection.manifest.has_value()};
}

VerifyResult::Part examine_file(const fs::path& file) {
  if (file.extension() != ".safetensors") refuse("{}: is not a folder or a safetensors file; name one", file.string());
  try {
    Safetensors::open_file(file);
    return {.path = file};
  } catch (const InputError& error) {
    return {.path = file, .problems = {error.what()}};
  }
}

fs::path newest_whole_checkpoint(const fs::path& folder) {
  const std::vector<CheckpointFolder> all = list_checkpoints(folder);
  const auto found =
      std::find_if(all.rbegin(), all.rend(), [](const auto& one) { return examine(one.path).problems.empty(); });
  return found == all.rend() ? fs::path() : found->path;
}

}  // namespace

VerifyResult verify(const fs::path& path) {
  if (!path_exists(path))
    refuse("{}: does not exist; name a checkpoint, an adapter or an output folder", path.string());
  const fs::path place = with_parent(path);
  VerifyResult result;
  if (const bool is_file = !fs::is_directory(place); is_file || checkpoint_step(place)) {
    result.parts.push_back(is_file ? examine_file(place) : examine(place));
    result.newest_checkpoint = newest_whole_checkpoint(place.parent_path());
    return result;
  }
  const std::vector<CheckpointFolder> checkpoints = list_checkpoints(place);
  for (const CheckpointFolder& checkpoint : checkpoints) {
    if (result.parts.emplace_back(examine(checkpoint.path)).problems.empty())
      result.newest_checkpoint = checkpoint.path;
  }
  if (holds_weights(place)) result.parts.push_back(examine(place));
  if (holds_weights(place / "merged")) result.parts.push_back(examine(place / "merged"));
  if (const std::optional<std::string> projector = missing_projector(place / kGgufFolder)) {
    const fs::path folder = place / kGgufFolder;
    result.parts.push_back(
        {.path = folder,
         .problems = {(folder / *projector).string() + ": is missing, so the model cannot see images; export again"}});
  }
  if (result.parts.empty()) refuse("{}: holds no checkpoint, adapter or model; name a folder that does", path.string());
  result.is_unfinished = has_unfinished_run(place);
  return result;
}

}  // namespace burnish
