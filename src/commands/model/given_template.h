#pragma once

#include <string_view>

#include "text/chat_template.h"
#include "text/tokenizer_files.h"

namespace burnish {

/// The templates of a model whose user has given this one. Refuses a syntax error.
inline ChatTemplates templates_of_text(std::string_view text) {
  const TemplateSource source{.name = "the given chat template", .text = std::string(text)};
  const ChatTemplate checked(source.text, source.name);
  return {{kDefaultTemplate, source}};
}

}  // namespace burnish
