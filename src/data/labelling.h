#pragma once

#include <string_view>
#include <vector>

#include "data/row_encoder.h"
#include "text/chat_template.h"

namespace burnish {

/// The tokens of a text that starts a sample. One is trained if it overlaps a `trained` range and no `masked` one.
SampleTokens label_text(const TokenizerFiles& files, std::string_view text, std::vector<ByteRange> trained = {},
                        std::vector<ByteRange> masked = {});

}  // namespace burnish
