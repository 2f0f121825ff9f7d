#pragma once

#include <initializer_list>
#include <string>

#include <fmt/core.h>

#include "io/json.h"

namespace burnish {

/// A tokenizer.json in which byte b has id b, and the special tokens follow from 256. With `adds_bos`, the first of
/// them goes before each text.
inline Json byte_tokenizer(std::initializer_list<const char*> special_tokens, bool adds_bos) {
  Json::Object vocabulary;
  for (int byte = 0; byte < 256; ++byte) vocabulary.emplace_back(fmt::format("<0x{:02X}>", byte), byte);
  Json::Array added;
  for (const char* token : special_tokens) added.emplace_back(Json::Object{{"content", token}, {"special", true}});
  Json document = parse_json(R"({"decoder": {"type": "ByteFallback"}})", "test");
  document.set("model", Json::Object{{"vocab", vocabulary}, {"merges", Json::Array{}}, {"byte_fallback", true}});
  document.set("added_tokens", added);
  if (adds_bos) {
    document.set("post_processor", parse_json(R"({"type": "TemplateProcessing", "special_tokens": {"B": {"ids": [256]}},
        "single": [{"SpecialToken": {"id": "B"}}, {"Sequence": {"id": "A"}}]})",
                                              "test"));
  }
  return document;
}

}  // namespace burnish
