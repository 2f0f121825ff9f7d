#include "config/preference_types.h"

#include <algorithm>
#include <string>
#include <vector>

#include <fmt/core.h>

namespace burnish {
namespace {

/// How a family of formats writes a turn.
struct Markup {
  std::string_view family;
  std::string_view before_role;
  std::string_view after_role;
  std::string_view terminator;
  std::string_view between_turns;

  std::string header(std::string_view role) const { return fmt::format("{}{}{}", before_role, role, after_role); }
  std::string closed(std::string_view field) const { return fmt::format("{{{}}}{}", field, terminator); }
  std::string turn(std::string_view role, std::string_view field) const {
    return fmt::format("{}{}{}", header(role), closed(field), between_turns);
  }
};

constexpr Markup kMarkups[] = {{"chatml", "<|im_start|>", "\n", "<|im_end|>", "\n"},
                               {"llama3", "<|start_header_id|>", "<|end_header_id|>\n\n", "<|eot_id|>", ""}};

std::vector<std::string> prompt_columns(std::string_view variant) {
  if (variant == "argilla_chat") return {};
  if (variant == "argilla") return {"instruction"};
  if (variant == "icr") return {"input"};
  if (variant == "intel") return {"question"};
  if (variant == "prompt_pairs" || variant == "ultra") return {"prompt"};
  return {"prompt", "input", "question", "instruction"};
}

}  // namespace

std::optional<TextPreferenceFormat> named_text_format(std::string_view name, const AnswerColumns& answers) {
  const size_t dot = name.find('.');
  const auto* markup = std::ranges::find(kMarkups, name.substr(0, dot), &Markup::family);
  if (markup == std::end(kMarkups)) return std::nullopt;
  TextPreferenceFormat format;
  format.answers = answers;
  format.field_prompt = prompt_columns(name.substr(dot + 1));
  format.system_format = markup->turn("system", "system");
  format.prompt_format = markup->turn("user", "prompt") + markup->header("assistant");
  format.chosen_format = markup->closed("chosen");
  format.rejected_format = markup->closed("rejected");
  format.completion_format = markup->closed("completion");
  return format;
}

}  // namespace burnish
