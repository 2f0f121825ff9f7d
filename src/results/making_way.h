// What becomes of the files that a save would replace. Only those that Burnish can write again are ever removed.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/notify.h"
#include "platform/saving.h"

namespace burnish {

inline constexpr std::string_view kPreviousRun = "previous-run";
inline constexpr std::string_view kMergedFolder = "merged";
inline constexpr std::string_view kGgufFolder = "gguf";

/// The subfolder that the folder's unfinished run has reserved for the result before it. Empty if there is none.
std::string reserved_name(const std::filesystem::path& folder);

/// The first of "previous-run", "previous-run-2" and so on that is not in the folder, not reserved, and not `taken`.
std::string next_previous_run(const std::filesystem::path& folder, std::string_view taken = {});

/// The folder's `merged` and `gguf`, whoever made them, as far as it has them.
std::vector<std::string> exports_in(const std::filesystem::path& folder);

/// On commit, these entries of the set's folder move into a new subfolder `replaced`. The notice is given now.
void keep_aside(FileSet& files, std::span<const std::string> names, const Notify& notify,
                std::string_view what = "what is in the way, and is not as Burnish left it,");

/// On commit, the folder's result moves into the subfolder `aside`, with its card and what was merged or exported from
/// it.
void retire_result(FileSet& files, std::string_view aside);

/// On commit, the folder's checkpoints, report and TensorBoard events move into the subfolder `aside`.
void retire_checkpoints(FileSet& files, std::string_view aside);

/// For a set that is complete. On commit, the files of the folder's last save go, so that none passes for one of this
/// model. A file that is in the way and is not as Burnish left it is kept aside.
void replace_last_save(FileSet& files, const Notify& notify);

/// The same for a set that is no run's result. Other weights in the folder move aside with all that belongs to them,
/// unless the caller `may_replace` them and nothing was made from them.
void make_way_for_save(FileSet& files, bool may_replace, const Notify& notify);

/// Whether the set has the very weights that its folder's manifest lists.
bool repeats_last_save(const FileSet& files);

}  // namespace burnish
