#pragma once

#include <functional>
#include <vector>

#include "io/json_field.h"
#include "text/tokenizer/aligned_text.h"

namespace burnish::tokenizer {

/// Rewrites text before it is cut into words.
class Normalizer {
 public:
  explicit Normalizer(const JsonField& stage);

  AlignedText normalize(AlignedText text) const;

 private:
  std::vector<std::function<void(AlignedText&)>> steps_;
};

}  // namespace burnish::tokenizer
