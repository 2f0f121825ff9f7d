#pragma once

#include <string>

#include "data/options.h"
#include "data/source.h"
#include "text/tokenizer_files.h"

namespace burnish {

/// A hash of the program itself, the tokenizer and its templates, which all data sets of a run share.
struct TokenizerKey {
  explicit TokenizerKey(const TokenizerFiles& tokenizer);

  std::string digest;
  bool prints_date = false;
};

/// A hash of all that decides the samples of a part: its files' bytes, the settings and the tokenizer. Names and times
/// of files do not count.
std::string cache_key(const DataPart& part, const DatasetOptions& dataset, const DataOptions& options,
                      const TokenizerKey& tokenizer);

}  // namespace burnish
