#include <algorithm>
#include <array>
#include <span>
#include <system_error>
#include <utility>

#include "core/error.h"
#include "io/hub.h"
#include "io/hub/cache.h"
#include "io/hub/server.h"
#include "io/safetensors.h"
#include "platform/files.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kConfigFile = "config.json";

/// Any of these may be absent.
constexpr auto kTokenizerFiles = std::to_array<std::string_view>(
    {"generation_config.json", "tokenizer.json", "tokenizer.model", "tokenizer_config.json", "special_tokens_map.json",
     "added_tokens.json", "chat_template.jinja", "chat_template.json", "additional_chat_templates/tool_use.jinja"});

/// The files that are fetched at once for a model or an adapter.
struct FirstStage {
  std::string_view config;  ///< The one that must be there.
  std::span<const std::string_view> companions;
  std::string_view advice;
};

/// The index and ModelOpt's file say how the weights are stored, before any of them is downloaded.
constexpr std::string_view kOfModels[] = {"preprocessor_config.json", "processor_config.json",
                                          "video_preprocessor_config.json", "hf_quant_config.json", kWeightsIndexFile};
constexpr std::string_view kOfAdapters[] = {"adapter_model.safetensors", "manifest.json", "trainer_state.json",
                                            "base_config.json"};
constexpr FirstStage kModel{kConfigFile, kOfModels, "a whole model rather than an adapter or a GGUF release"};
constexpr FirstStage kAdapter{"adapter_config.json", kOfAdapters, "an adapter"};

void check_model_folder(const fs::path& folder) {
  std::error_code ignored;
  if (!fs::is_directory(folder, ignored)) refuse("{}: is a file; give the model's folder", folder.string());
  if (path_exists(folder / kConfigFile)) return;
  refuse("{}: has no {}; {}", folder.string(), kConfigFile,
         path_exists(folder / "adapter_config.json")
             ? "it holds an adapter, so give it as `lora_model_dir`, with its base model as `base_model`"
             : "give a folder that holds a Hugging Face model");
}

/// Brings the snapshot up to date and returns its commit. With a cached copy to fall back on, the first request gets
/// one attempt, so that a machine without a network starts at once.
std::string fetch_first_stage(const std::string& model, std::string_view revision, const HubSettings& settings,
                              const FirstStage& stage, bool has_fallback) {
  const HubCache cache(model, settings);
  HubServer server(model, settings);
  const RemoteFile config = server.describe(revision, stage.config, has_fallback ? 1 : settings.attempts);
  if (config.found) {
    for (const std::string_view name : kTokenizerFiles) cache.fetch(server, config.commit, name);
    for (const std::string_view name : stage.companions) cache.fetch(server, config.commit, name);
  }
  // Last, so that an interrupted fetch cannot pass for a model without a chat template.
  if (!config.found || !cache.fetch(server, config.commit, stage.config)) {
    refuse("{}: is no folder here, and {} has no {} for it at `{}`; check the name, and that it is {}", model,
           settings.endpoint, stage.config, revision, stage.advice);
  }
  cache.remember(revision, config.commit);
  return config.commit;
}

std::string resolve(const std::string& model, std::string_view revision, const HubSettings& settings,
                    const FirstStage& stage) {
  const HubCache cache(model, settings);
  std::string cached = cache.commit_of(revision).value_or("");
  const bool is_cached = !cached.empty() && path_exists(cache.snapshot(cached) / stage.config);
  if (settings.offline) {
    if (is_cached) return cached;
    refuse(
        "{}: is no folder here, and its revision `{}` is not in the cache at {}; unset HF_HUB_OFFLINE to download it",
        model, revision, settings.cache.string());
  }
  try_or_use_cache(is_cached, settings,
                   [&] { cached = fetch_first_stage(model, revision, settings, stage, is_cached); });
  return cached;
}

bool has_weights(const fs::path& folder) {
  if (path_exists(folder / kWeightsFile)) return true;
  return path_exists(folder / kWeightsIndexFile) &&
         std::ranges::all_of(read_shard_names(folder / kWeightsIndexFile),
                             [&](const std::string& shard) { return path_exists(folder / shard); });
}

}  // namespace

fs::path find_adapter(const std::string& folder_or_name, const HubSettings& settings) {
  // A mistyped local path should not be sent to the Hub, where every adapter has an owner.
  fs::path path(folder_or_name);
  if (!is_hub_name(folder_or_name) || !path.has_parent_path() || path_exists(path.parent_path())) return path;
  return HubCache(folder_or_name, settings).snapshot(resolve(folder_or_name, "main", settings, kAdapter));
}

ModelFiles::ModelFiles(std::string model, std::string_view revision, HubSettings settings)
    : model_(std::move(model)), settings_(std::move(settings)) {
  if (path_exists(model_)) {
    folder_ = model_;
    check_model_folder(folder_);
    if (!revision.empty() && settings_.notify) {
      settings_.notify(fmt::format("{}: is a folder, so the revision `{}` has no effect", model_, revision));
    }
    return;
  }
  if (!is_hub_name(model_))
    refuse("{}: is neither a folder nor a Hub name such as owner/model; check the path", model_);
  if (revision.empty()) revision = "main";
  if (!stays_inside_folder(revision)) refuse("{}: `{}` is no revision; give a branch, tag or commit", model_, revision);
  commit_ = resolve(model_, revision, settings_, kModel);
  folder_ = HubCache(model_, settings_).snapshot(commit_);
}

void ModelFiles::fetch_weights() const {
  if (commit_.empty() || has_weights(folder_)) return;
  if (settings_.offline) {
    refuse("{}: its weights are not all in the cache at {}; unset HF_HUB_OFFLINE to download them", model_,
           settings_.cache.string());
  }
  const HubCache cache(model_, settings_);
  HubServer server(model_, settings_);
  if (cache.fetch(server, commit_, kWeightsFile)) return;
  if (!cache.fetch(server, commit_, kWeightsIndexFile)) {
    refuse("{}: has neither {} nor {}; choose a release in safetensors format", model_, kWeightsFile,
           kWeightsIndexFile);
  }
  for (const std::string& shard : read_shard_names(folder_ / kWeightsIndexFile)) {
    if (!shard.ends_with(".safetensors") || !cache.fetch(server, commit_, shard)) {
      refuse("{}: its index names {}, which is not one of its safetensors files; choose another revision", model_,
             shard);
    }
  }
}

}  // namespace burnish
