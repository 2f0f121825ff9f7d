#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <string_view>

#include "io/json_field.h"

namespace burnish {

/// The settings of a model's image processor: those in its files, under the user's `processor_kwargs`.
class ProcessorSettings {
 public:
  ProcessorSettings(const std::filesystem::path& folder, std::string_view processor_kwargs);
  ProcessorSettings(const ProcessorSettings&) = delete;
  ProcessorSettings& operator=(const ProcessorSettings&) = delete;

  /// The user's value, or else the file's. From now on the key counts as understood.
  JsonField operator[](std::string_view key);

  JsonField stored() const;
  JsonField given() const { return {given_, "processor_kwargs"}; }

  /// Refuses any other key of the user's, and any other step that the file turns on.
  void refuse_the_rest() const;

 private:
  std::filesystem::path file_;
  Json stored_;
  bool is_nested_ = false;  ///< They are the file's `image_processor`.
  Json given_;
  std::set<std::string, std::less<>> understood_;
};

}  // namespace burnish
