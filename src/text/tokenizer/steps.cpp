#include "text/tokenizer/steps.h"

#include <utility>

#include "core/error.h"
#include "text/tokenizer/utf8.h"

namespace burnish::tokenizer {

std::vector<JsonField> steps_of(const JsonField& stage, std::string_view list) {
  if (!stage) return {};
  if (stage["type"].string() != "Sequence") return {stage};
  std::vector<JsonField> steps;
  for (const JsonField& item : stage[list].items()) {
    for (JsonField& step : steps_of(item, list)) steps.push_back(std::move(step));
  }
  return steps;
}

void reject_type(const JsonField& step, std::string_view supported) {
  step["type"].reject(fmt::format("is {}, which is not supported; use a model whose tokenizer needs only {}",
                                  step["type"].string(), supported));
}

const std::string& one_character(const JsonField& field) {
  const std::string& text = field.string();
  if (text.empty() || character_size(text[0]) != text.size()) field.reject("must be one character");
  return text;
}

Metaspace::Metaspace(const JsonField& step) : replacement(one_character(step["replacement"])) {
  const std::string scheme = step["prepend_scheme"].string_or("always");
  if (scheme == "never" || !step["add_prefix_space"].boolean_or(true)) {
    prepend = Prepend::Never;
  } else if (scheme == "first") {
    prepend = Prepend::First;
  } else if (scheme != "always") {
    step["prepend_scheme"].reject(fmt::format("must be always, first or never, but is {}", scheme));
  }
}

}  // namespace burnish::tokenizer
