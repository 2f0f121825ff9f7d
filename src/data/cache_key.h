#pragma once

#include <string>

#include "data/options.h"
#include "data/source.h"
#include "text/tokenizer_files.h"

namespace burnish {

/// A hash of all that decides the samples of a part: its files' bytes, the settings, the tokenizer, the templates and
/// the program itself. Names and times of files do not count.
std::string cache_key(const DataPart& part, const DatasetOptions& dataset, const DataOptions& options,
                      const TokenizerFiles& tokenizer);

}  // namespace burnish
