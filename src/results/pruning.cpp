#include "results/pruning.h"

#include <algorithm>
#include <vector>

#include "io/json_field.h"
#include "platform/system.h"
#include "results/inspection.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

struct Candidate {
  CheckpointFolder folder;
  bool is_by_clock = false;
};

bool holds_only_its_own(const fs::path& folder, const Manifest& manifest) {
  return std::ranges::all_of(names_in_folder(folder), [&](const std::string& name) {
    return name.starts_with('.') || name == kManifestFile ||
           std::ranges::count(manifest.files, name, &FileDigest::name) > 0;
  });
}

/// Later checkpoints do not count: they may be the damaged ones that the run passed over when it resumed.
std::vector<Candidate> candidates_before(const fs::path& folder, int64_t step) {
  std::vector<Candidate> candidates;
  for (const CheckpointFolder& one : list_checkpoints(folder)) {
    if (one.step >= step) break;
    const std::optional<Manifest> manifest = sound_manifest(one.path);
    if (manifest && holds_only_its_own(one.path, *manifest))
      candidates.push_back({one, JsonField(manifest->content, one.path)["resume"]["by_clock"].boolean_or(false)});
  }
  std::ranges::sort(candidates, {},
                    [](const Candidate& each) { return std::pair(!each.is_by_clock, each.folder.step); });
  return candidates;
}

}  // namespace

void prune_checkpoints(const fs::path& folder, const KeptCheckpoints& kept, int64_t step, int64_t best_step,
                       FileSystem& files) {
  const auto lacks_room = [&] { return free_disk_bytes(folder).value_or(kept.spare_bytes) < kept.spare_bytes; };
  if (kept.limit == 0 && !lacks_room()) return;
  const std::vector<Candidate> candidates = candidates_before(folder, step);
  int64_t surplus = kept.limit == 0 ? 0 : std::ssize(candidates) + 1 - kept.limit;
  for (const auto& [one, is_by_clock] : candidates) {
    const bool goes = surplus-- > 0 || (is_by_clock && lacks_room());
    if (goes && one.step != best_step && one.step != kept.earlier_end) discard_folder(one.path, files);
  }
}

}  // namespace burnish
