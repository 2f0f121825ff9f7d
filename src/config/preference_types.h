// Axolotl's names for the shapes of preference data.
#pragma once

#include <optional>
#include <string_view>

#include "data/options.h"

namespace burnish {

/// The format of `chatml.intel`, `llama3.ultra` and their like. Nothing for a name of another family.
std::optional<TextPreferenceFormat> named_text_format(std::string_view name, const AnswerColumns& answers);

}  // namespace burnish
