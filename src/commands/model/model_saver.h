#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>

#include "core/notify.h"
#include "platform/files.h"
#include "platform/saving.h"
#include "run/held_model.h"

namespace burnish {

/// Saves a model outside any run, with the files that a run would put beside it.
class ModelSaver {
 public:
  /// The model must outlive this. A frozen one can be saved if it has an adapter, or `is_result` of full fine-tuning.
  ModelSaver(HeldModel& held, bool is_result, Notify notify);

  void save(const std::filesystem::path& folder);

 private:
  void add_weights(FileSet& files);
  ResultRecord record();

  HeldModel& held_;
  bool is_result_;
  Notify notify_;
  /// A frozen adapter's files as they were opened, whatever becomes of their folder.
  std::vector<std::pair<std::string_view, MappedFile>> adapter_files_;
  std::set<std::string> saves_;  ///< The hash of each manifest that this has written.
};

}  // namespace burnish
