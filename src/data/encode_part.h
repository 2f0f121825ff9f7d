#pragma once

#include <chrono>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "data/row_encoder.h"
#include "data/row_images.h"
#include "data/sample_file.h"
#include "data/source.h"

namespace burnish {

/// Says how far long work has got, every few seconds. Short work stays silent.
class RowProgress {
 public:
  RowProgress(Notify show, std::chrono::seconds interval) : show_(std::move(show)), interval_(interval) {}

  void report(const std::string& file, int64_t rows, double share);

 private:
  Notify show_;  ///< May be empty.
  std::chrono::seconds interval_;
  std::chrono::steady_clock::time_point shown_ = std::chrono::steady_clock::now();
};

struct PartNotice {
  size_t about = 0;  ///< The index of a file, or else the number of files for the data set's place in the config.
  std::string text;  ///< What follows that name.
};

struct PartSummary {
  std::vector<PartNotice> notices;
  PromptCounts prompts;
};

/// Reads a part's rows, encodes them on several threads, and writes their samples in source order. Refuses the first
/// row that cannot be read or encoded, and a part without rows. `images` has one for each file.
PartSummary encode_part(const DataPart& part, const DatasetOptions& dataset, const RowEncoder& encode,
                        std::span<const RowImages> images, const EncoderContext& context, SampleWriter& writer,
                        RowProgress& progress);

}  // namespace burnish
