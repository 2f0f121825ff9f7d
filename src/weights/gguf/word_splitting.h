// llama.cpp does not read a tokenizer's pipeline: it has code for each published one, which the file picks by name.
#pragma once

#include <string_view>

#include "core/notify.h"
#include "io/json_field.h"

namespace burnish::gguf {

struct WordSplitting {
  bool is_byte_level = false;  ///< If not, it is SentencePiece's BPE, with bytes for unknown characters.
  std::string_view name = "default";
  bool adds_space = false;  ///< Before the text.
};

/// `tokenizer` is a whole tokenizer.json. Throws an InputError for a pipeline that llama.cpp does not have.
WordSplitting recognise_splitting(const JsonField& tokenizer, const Notify& notify);

}  // namespace burnish::gguf
