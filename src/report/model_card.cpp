#include "report/model_card.h"

#include <algorithm>

#include <fmt/core.h>

#include "io/hash.h"
#include "io/json.h"

namespace burnish::report {
namespace {

constexpr std::string_view kSealStart = "<!-- Burnish replaces this card only while it is unedited: ";

std::string sealed(std::string_view card) { return fmt::format("{}{}{} -->\n", card, kSealStart, hash_of(card)); }

/// On one line, with nothing that Markdown or HTML would act on.
std::string plain(std::string_view text) {
  constexpr std::string_view kSpecial = "\\`*_[]<>|&~$";
  std::string markdown;
  for (const char c : text) {
    if (kSpecial.find(c) != std::string_view::npos) markdown += '\\';
    markdown += c == '\n' ? ' ' : c;
  }
  return markdown;
}

std::string results(const RunView& run) {
  std::string rows;
  for (const auto& [name, tag] : {std::pair{"Training loss", "train/loss"},
                                  {"Evaluation loss", "eval/loss"},
                                  {"Evaluation's reward accuracy", "eval/rewards/accuracies"}}) {
    const auto found = run.curves.find(tag);
    if (found == run.curves.end()) continue;
    rows += fmt::format("| {} |", name);
    for (const Point& point : {found->second.front(), found->second.back()})
      rows += fmt::format(" {:.4f} at step {} |", point.value, point.step);
    rows += '\n';
  }
  return rows.empty() ? "" : "\n## Results\n\n| | First | Last |\n|---|---|---|\n" + rows;
}

/// How the base that PEFT loads differs from that of training.
std::string caveats(const RunView& run) {
  std::string text;
  if (run.base_is_quantized) text += "\nThese lines load the base unquantised; it was quantised for training.\n";
  if (run.is_adapter && !run.base_changes.empty()) {
    text += fmt::format(
        "\n**These lines lack the changes to the base's config.json that it was trained with:** {}. The model that "
        "`burnish merge-lora` writes has them.\n",
        plain(run.base_changes));
  }
  return text;
}

}  // namespace

std::string model_card(const RunView& run) {
  std::string card = "---\n";
  if (!run.base_is_local)
    card += fmt::format("base_model: {}\n", Json(run.base_model).dump());  // The Hub refuses a path.
  card += fmt::format("library_name: {}\npipeline_tag: text-generation\ntags: [burnish{}]\n---\n\n",
                      run.is_adapter ? "peft" : "transformers", run.is_adapter ? ", lora" : "");
  card += fmt::format("# {}\n\n{} {}, trained with Burnish {}. The base model's licence applies.\n", plain(run.title),
                      run.is_adapter ? "An adapter for" : "A fine-tuned", plain(run.base_model), version());
  card += fmt::format(R"(
## Use

```python
from {0} import {1}
from transformers import AutoTokenizer

model = {1}.from_pretrained("path/to/this/folder")
tokenizer = AutoTokenizer.from_pretrained("path/to/this/folder")
```
{2}
## Training

| Setting | Value |
|---|---|
)",
                      run.is_adapter ? "peft" : "transformers",
                      run.is_adapter ? "AutoPeftModelForCausalLM" : "AutoModelForCausalLM", caveats(run));
  for (const auto& [name, value] : run.settings) card += fmt::format("| {} | {} |\n", plain(name), plain(value));
  return sealed(card + results(run) + '\n');
}

bool is_unedited_card(std::string_view text) { return sealed(text.substr(0, text.rfind(kSealStart))) == text; }

}  // namespace burnish::report
