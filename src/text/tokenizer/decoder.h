#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/json_field.h"

namespace burnish::tokenizer {

/// The byte that a token such as <0x0A> names.
std::optional<char> fallback_byte(std::string_view token);

/// Turns tokens, as the vocabulary spells them, back into text.
class Decoder {
 public:
  explicit Decoder(const JsonField& stage);

  std::string decode(std::vector<std::string> tokens) const;

 private:
  std::vector<std::function<void(std::vector<std::string>&)>> steps_;
};

}  // namespace burnish::tokenizer
