#pragma once

#include <functional>
#include <string>
#include <vector>

#include "io/json_field.h"

namespace burnish::tokenizer {

/// Turns tokens, as the vocabulary spells them, back into text.
class Decoder {
 public:
  explicit Decoder(const JsonField& stage);

  std::string decode(std::vector<std::string> tokens) const;

 private:
  std::vector<std::function<void(std::vector<std::string>&)>> steps_;
};

}  // namespace burnish::tokenizer
