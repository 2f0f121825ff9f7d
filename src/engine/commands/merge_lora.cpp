#include <algorithm>
#include <array>

#include "burnish/commands.h"
#include "burnish/display.h"
#include "core/error.h"
#include "engine/notices.h"
#include "engine/run_model.h"
#include "families/merged_model.h"
#include "io/files.h"
#include "io/folder_lock.h"
#include "io/system.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

/// These come from one folder together: an adapter's, if it has them, are those that it was trained with.
constexpr auto kTokenizerFiles = std::to_array<std::string_view>(
    {"tokenizer.json", "tokenizer_config.json", "tokenizer.model", "vocab.json", "merges.txt",
     "special_tokens_map.json", "added_tokens.json", "chat_template.jinja", "chat_template.json"});

/// transformers keeps each template but the default in this subfolder. Those of an earlier merge go in any case.
void replace_named_templates(const fs::path& from, const fs::path& to) {
  constexpr std::string_view kFolder = "additional_chat_templates";
  FileSet files(to);
  if (std::error_code missing; fs::is_directory(from / kFolder, missing)) {
    for (const fs::path& name : names_in_folder(from / kFolder)) {
      if (name.extension() == ".jinja") files.add(name.string(), MappedFile(from / kFolder / name).text());
    }
  }
  discard_folder(to / kFolder);
  if (!files.digests().empty()) files.commit_as(kFolder);
}

/// What an earlier merge wrote and this one does not would shadow the new files. The user's own files stay.
void drop_stale_files(const fs::path& folder, FileSet& files) {
  for (const fs::path& path : names_in_folder(folder)) {
    const std::string name = path.string();
    const bool is_ours = is_weights_file(name) ||
                         std::ranges::count(kTokenizerFiles, name) + std::ranges::count(kCompanionFiles, name) > 0;
    if (is_ours) files.drop(name);
  }
}

/// An adapter's own tokenizer may have more tokens than the base's, or other special ones.
void follow_tokenizer(const fs::path& base_folder, const fs::path& adapter_folder, ModelConfig& model) {
  if (!path_exists(base_folder / "tokenizer.json") || !path_exists(adapter_folder / "tokenizer.json")) return;
  const TokenizerFiles base(base_folder);
  const TokenizerFiles used(adapter_folder);
  if (used.tokenizer().size() > base.tokenizer().size()) model.grow_vocabulary_to(used.tokenizer().size());
  model.changed_tokens.clear();
  for (const std::string_view name : kTokensWithIds) {
    if (const auto id = used.special_id(name); id && id != base.special_id(name))
      model.changed_tokens[fmt::format("{}_id", name)] = *id;
  }
}

/// The format that the base's projections are to pass through, if any.
std::optional<op::Quantization> rounding_of(const RunConfig& config, const ModelConfig& model, const Notify& notify) {
  if (!model.quantized.empty()) {
    if (config.merge_into_quantized != true) {
      notify(
          "the base model is quantised, so the adapter is added to its decoded weights; to use the original ones, "
          "give their release as `base_model`");
    }
    return std::nullopt;
  }
  if (!config.merge_into_quantized.value_or(config.quantization.bits != 0 && !config.quantization.experts))
    return std::nullopt;
  if (config.quantization.bits == 0) {
    refuse(
        "{}: `merge_base` is `quantized`, but this run quantises nothing; remove it, or set `load_in_4bit` as in "
        "training",
        config.place_of("merge_base"));
  }
  if (config.quantization.experts)
    refuse("{}: `merge_base: quantized` does not go with `quantize_moe_experts`; remove it",
           config.place_of("merge_base"));
  return quantization_in(config.quantization.bits, config.quantization.nested);
}

}  // namespace

MergeResult merge_lora(const ConfigSource& source, Observer& observer, const fs::path& folder_or_none) {
  const Notify notify = notices_to(observer);
  const RunConfig config = read_run_config(source, notify);
  const ModelFiles base = find_model(config, observer);
  ModelConfig model = read_model_config(base.folder(), config.model_changes);
  const fs::path adapter_folder = config.lora_model_dir.empty() ? config.output_dir : config.lora_model_dir;
  if (config.is_full() && config.lora_model_dir.empty() &&
      !path_exists(saved_file(adapter_folder, kAdapterConfigFile))) {
    refuse(
        "{}: without `adapter` a run writes a whole model, so there is nothing to merge; to merge an adapter, set "
        "`lora_model_dir`",
        config.settings.place);
  }
  std::optional<TokenizerFiles> configured;
  if (config.tokenizer.may_add_tokens() || config.embeddings_in_32s)
    make_room_for_tokens(config, configured.emplace(base.folder(), config.tokenizer), model);
  follow_tokenizer(base.folder(), adapter_folder, model);
  model.grow_vocabulary_to(adapter_vocabulary(adapter_folder));
  const PeftChanges adapter = read_peft_changes(adapter_folder, model, notify);
  const auto rounding = rounding_of(config, model, notify);
  const fs::path folder = folder_or_none.empty() ? config.output_dir / "merged" : folder_or_none;
  if (std::error_code missing; fs::equivalent(folder, base.folder(), missing)) {
    refuse("{}: {} is the base model's own folder; choose another `output_dir`", config.place_of("output_dir"),
           folder.string());
  }
  if (path_exists(folder / kAdapterConfigFile))
    refuse("{}: holds an adapter, which transformers would load in place of the model; choose another folder",
           folder.string());
  base.fetch_weights();
  const MergedModel merged(base.folder(), model, adapter, rounding, notify);

  const FolderLock lock(folder, notify);
  prepare_output_folder(folder);
  if (const auto free = free_disk_bytes(folder); free && *free < merged.bytes()) {
    refuse(
        "{}: the merged model needs {} of disk space, but only {} is free; free some, or choose another `output_dir`",
        folder.string(), format_bytes(merged.bytes()), format_bytes(*free));
  }
  if (path_exists(folder / "config.json"))
    notify(fmt::format("{} holds a model, which this one replaces", folder.string()));
  FileSet files(folder);
  merged.add_to(files, config.device.threads, [&](const std::string& name) { observer.on_status("Writing " + name); });
  const bool has_tokenizer = path_exists(saved_file(adapter_folder, "tokenizer.json"));
  const fs::path& tokenizer_folder = has_tokenizer ? adapter_folder : base.folder();
  if (configured && !has_tokenizer) {
    for (const TokenizerFile& file : configured->output_files()) files.add(file.name, file.content);
  } else {
    copy_files(kTokenizerFiles, tokenizer_folder, files);
  }
  add_companion_files(base.folder(), model, files);
  drop_stale_files(folder, files);
  files.commit();
  replace_named_templates(tokenizer_folder, folder);
  return {.folder = folder, .changed_tensors = std::ssize(adapter.by_tensor) + std::ssize(adapter.of_experts)};
}

}  // namespace burnish
