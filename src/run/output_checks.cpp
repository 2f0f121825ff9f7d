#include "run/output_checks.h"

#include <string>
#include <utility>

#include "burnish/display.h"
#include "core/error.h"
#include "platform/files.h"
#include "results/inspection.h"
#include "results/output_folder.h"

namespace burnish {

void check_output_dir(const RunConfig& config, const std::filesystem::path& base) {
  if (is_same_folder(config.output_dir, base))
    refuse("{}: `output_dir` is the base model's own folder; choose another", config.place_of("output_dir"));
  for (const auto& [key, folder] : {std::pair{"base_model", base}, {"lora_model_dir", config.lora_model_dir}}) {
    if (folder.empty() || !output_folder_may_move(config.output_dir, folder)) continue;
    refuse(
        "{}: `{}` is in `output_dir`, and this run may move or remove it; copy it elsewhere, or choose another "
        "`output_dir`",
        config.place_of(key), key);
  }
}

bool has_ended_in(const std::filesystem::path& folder, const RunRecord& record, bool awaits_rate) {
  const auto is_this_run = [&](const RunRecord& found) {
    const Json run = awaits_rate && found.rate_choice ? with_rate(record.run, found.rate_choice->rate) : record.run;
    return found.run == run && found.extensions == record.extensions && starts_and_ends_alike(found, record);
  };
  if (!has_unfinished_run(folder) && is_this_run(run_record_in(folder)) && inspect_folder(folder).problems.empty())
    return true;
  for (const std::string& name : failed_runs_in(folder)) {
    const RunRecord failed = run_record_in(folder / name);
    if (is_this_run(failed) && failed.watchdog_rules == record.watchdog_rules)
      fail({ErrorCode::Diverged}, "it has diverged before, and left its weights in {}", (folder / name).string());
  }
  return false;
}

void check_disk_space(const std::filesystem::path& folder, int64_t needed, std::string_view noun) {
  const auto free = free_disk_bytes(folder);
  if (!free || *free >= needed) return;
  refuse(
      "{}: the {} and the checkpoints need {} of disk space, but only {} is free; free some, choose another "
      "`output_dir`, or lower `save_total_limit`",
      folder.string(), noun, format_bytes(needed), format_bytes(*free));
}

}  // namespace burnish
