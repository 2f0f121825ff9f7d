#pragma once

#include <cstdint>
#include <span>

#include "core/notify.h"
#include "families/family.h"
#include "text/tokenizer_files.h"
#include "weights/gguf/gguf_file.h"

namespace burnish::gguf {

/// Sets the tokenizer, with one token for each of the model's `rows`. Of the `stop_tokens`, the first matter most.
/// Throws an InputError for a tokenizer that llama.cpp does not have.
void describe_tokenizer(const GgufArchitecture& architecture, const TokenizerFiles& files, int64_t rows,
                        std::span<const int32_t> stop_tokens, const Notify& notify, File& file);

}  // namespace burnish::gguf
