#pragma once

#include <string>
#include <vector>

#include "data/row_encoder.h"
#include "data/sample_file.h"
#include "data/source.h"

namespace burnish {

/// Reads a part's rows, encodes them on several threads, and writes their samples in source order. Returns what the
/// user should know. Refuses the first row that cannot be read or encoded, and a part without rows.
std::vector<std::string> encode_part(const DataPart& part, const DatasetOptions& dataset, const RowEncoder& encode,
                                     const EncoderContext& context, SampleWriter& writer);

}  // namespace burnish
