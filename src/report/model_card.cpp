#include "report/model_card.h"

#include <algorithm>

#include <fmt/core.h>

#include "io/hub/connection.h"
#include "io/json.h"
#include "platform/hash.h"

namespace burnish::report {
namespace {

constexpr std::string_view kSealStart = "<!-- Burnish replaces this card only while it is unedited: ";

constexpr std::string_view kTraining = "\n## Training\n";

/// Training never quantises a vision tower.
constexpr std::string_view kSkipsTower =
    ",\n        llm_int8_skip_modules=[\"lm_head\", \"model.visual\", \"model.vision_tower\", \"model.embed_vision\"],";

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
    const Curve& curve = found->second;
    const Point* saved = last_until(curve, run.result_step);
    if (saved == nullptr) continue;
    rows += fmt::format("| {} |", name);
    for (const Point& point : {curve.front(), *saved})
      rows += fmt::format(" {:.4f} at step {} |", point.value, point.step);
    rows += '\n';
  }
  return rows.empty() ? "" : "\n## Results\n\n| | First | As saved |\n|---|---|---|\n" + rows;
}

/// AutoModelForCausalLM does not know every model that has a vision tower.
std::string_view class_of(const RunView& run) {
  return run.is_multimodal ? "AutoModelForImageTextToText" : "AutoModelForCausalLM";
}

std::string lines_for_model(const RunView& run, std::string_view folder) {
  return fmt::format(R"(import transformers

folder = {}
model = transformers.{}.from_pretrained(folder)
)",
                     folder, class_of(run));
}

/// PEFT takes only the weights from an adapter's folder, so these lines give the base the rest.
std::string lines_for_adapter(const RunView& run, std::string_view folder) {
  std::string lines = fmt::format(R"(import peft
import transformers

folder = {}
adapter = peft.PeftConfig.from_pretrained(folder)
base = transformers.{}.from_pretrained(
    adapter.base_model_name_or_path,
    revision=adapter.revision,
)",
                                  folder, class_of(run));
  if (run.base.has_config)
    lines += "    config=transformers.AutoConfig.from_pretrained(f\"{folder}/base_config.json\"),\n";
  if (run.base.bits == 4) {
    lines += fmt::format(
        "    quantization_config=transformers.BitsAndBytesConfig(\n"
        "        load_in_4bit=True, bnb_4bit_quant_type=\"nf4\", bnb_4bit_use_double_quant={}{}\n    ),\n",
        run.base.nested ? "True" : "False", run.saw_images ? kSkipsTower : "");
  }
  lines += ")\n";
  if (run.base.vocabulary > 0) lines += fmt::format("base.resize_token_embeddings({})\n", run.base.vocabulary);
  return lines + R"(base.generation_config = transformers.GenerationConfig.from_pretrained(folder)
model = peft.PeftModel.from_pretrained(base, folder)
)";
}

/// `folder` is a Python expression, which may need `imports`.
std::string use_in_python(const RunView& run, std::string_view imports, std::string_view folder) {
  return fmt::format(
      R"(```python
{0}{1}{2} = transformers.{3}.from_pretrained(folder)
```

The {2}'s chat template writes the prompts of training.{4}
)",
      imports, run.is_adapter ? lines_for_adapter(run, folder) : lines_for_model(run, folder),
      run.saw_images ? "processor" : "tokenizer", run.saw_images ? "AutoProcessor" : "AutoTokenizer",
      run.base.bits == 8 ? " Training kept the base in 8 bits; `burnish merge-lora` writes exactly that model." : "");
}

/// The Hub's names have nothing that a shell would act on, and a branch's is escaped.
std::string use_of_gguf(const Publication& publication) {
  const std::string revision =
      publication.branch == "main" ? "" : " --revision " + url_escaped(publication.branch, "-._/");
  const std::string projector = publication.projector_file.empty() ? "" : " " + publication.projector_file;
  return fmt::format(R"(```sh
hf download {0} {1}{5}{2}{3} --local-dir .
llama-cli --model {1}{6}
{4}```

The file's chat template writes the prompts of training.
)",
                     publication.repository, publication.gguf_file, publication.has_modelfile ? " Modelfile" : "",
                     revision, publication.has_modelfile ? "ollama create my-model --file Modelfile\n" : "", projector,
                     projector.empty() ? "" : " --mmproj" + projector);
}

/// The user's card of a result, for what was made from that. `use` starts with a block of code.
std::string with_other_use(std::string card, std::string_view library, std::string_view use) {
  const auto replace = [&](std::string_view first, std::string_view last, std::string_view text) {
    const size_t begin = card.find(first);
    const size_t end = begin == std::string::npos ? begin : card.find(last, begin + first.size());
    if (end != std::string::npos) card = fmt::format("{}{}{}", card.substr(0, begin), text, card.substr(end));
  };
  replace("\nlibrary_name:", "\n", fmt::format("\nlibrary_name: {}", library));
  replace("\nAn adapter for", " ", "\nA fine-tuned");
  replace("## Use\n\n```python", "\n```", fmt::format("## Use\n\n{}", use.substr(0, use.find("\n```"))));
  return card;
}

std::string head_of(const RunView& run, bool is_gguf) {
  std::string card = "---\n";
  if (!run.base_is_local)
    card += fmt::format("base_model: {}\n", Json(run.base_model).dump());  // The Hub refuses a path.
  const std::string_view library = run.is_adapter ? "peft" : "transformers";
  card += fmt::format("library_name: {}\npipeline_tag: {}\ntags: [burnish{}]\n---\n\n", is_gguf ? "gguf" : library,
                      run.saw_images ? "image-text-to-text" : "text-generation", run.is_adapter ? ", lora" : "");
  return card + fmt::format("# {}\n\n{} {}, trained with Burnish {}. The base model's licence applies.\n\n## Use\n\n",
                            plain(run.title), run.is_adapter ? "An adapter for" : "A fine-tuned", plain(run.base_model),
                            run.release);
}

}  // namespace

std::string model_card(const RunView& run) {
  std::string card = head_of(run, false) + use_in_python(run, "", "\"path/to/this/folder\"");
  card += fmt::format("{}\n| Setting | Value |\n|---|---|\n| Data | {} |\n", kTraining, plain(run.data_names));
  for (const auto& [name, value] : run.settings) card += fmt::format("| {} | {} |\n", plain(name), plain(value));
  return sealed(card + results(run) + '\n');
}

std::string published_card(const RunView& run, const Publication& publication, std::string_view run_card) {
  const bool is_gguf = !publication.gguf_file.empty();
  const std::string revision = publication.branch == "main" ? "" : ", revision=" + Json(publication.branch).dump();
  const std::string folder =
      fmt::format("huggingface_hub.snapshot_download({}{})", Json(publication.repository).dump(), revision);
  const std::string use = is_gguf ? use_of_gguf(publication) : use_in_python(run, "import huggingface_hub\n", folder);
  if (is_users_card(run_card)) return with_other_use(std::string(run_card), is_gguf ? "gguf" : "transformers", use);
  const size_t first = is_unedited_card(run_card) ? run_card.find(kTraining) : std::string_view::npos;
  const std::string_view training =
      first == std::string_view::npos ? "\n" : run_card.substr(first, run_card.rfind(kSealStart) - first);
  return sealed(fmt::format("{}{}{}", head_of(run, is_gguf), use, training));
}

bool is_users_card(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);  // A byte-order mark.
  const bool is_card =
      text.starts_with("---\n") || text.starts_with("---\r\n") || text.find(kSealStart) != std::string_view::npos;
  return is_card && !is_unedited_card(text);
}

bool is_unedited_card(std::string_view text) { return sealed(text.substr(0, text.rfind(kSealStart))) == text; }

}  // namespace burnish::report
