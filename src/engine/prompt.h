#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/config/run_config.h"
#include "text/tokenizer_files.h"

namespace burnish {

struct Prompt {
  std::vector<int32_t> tokens;
  std::vector<int32_t> stop_tokens;  ///< Any of these ends the answer.
};

/// `text` as a user's turn in the template that `config` trains with, or as it is if there is none.
Prompt make_prompt(const std::string& text, const RunConfig& config, const TokenizerFiles& files);

}  // namespace burnish
