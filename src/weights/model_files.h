// Writing a whole model's folder.
#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/notify.h"
#include "io/json.h"
#include "io/safetensors.h"
#include "platform/saving.h"
#include "weights/model_config.h"

namespace burnish {

/// Tensors by the base model's file that held them.
using Shards = std::map<std::string, std::vector<TensorToWrite>>;

int64_t bytes_of(const Shards& shards);

/// Adds the shards, their index if there are several, and config.json. `on_file` hears each shard's name as it is
/// begun.
void add_model_files(FileSet& files, Shards shards, const Json& config, const Notify& on_file = {});

/// These change a key of config.json, for its text model too.
void set_in_config(Json& config, std::string_view key, const Json& value);
void erase_from_config(Json& config, std::string_view key);

inline constexpr std::string_view kGenerationConfigFile = "generation_config.json";

/// What a multimodal model needs for images and video.
inline constexpr std::string_view kProcessorFiles[] = {"preprocessor_config.json", "processor_config.json",
                                                       "video_preprocessor_config.json"};

/// Adds those of the files that the folder has.
void copy_files(std::span<const std::string_view> wanted, const std::filesystem::path& from, FileSet& files);

/// Whether this is the name of a model's weights, a shard of them or their index.
bool is_weights_file(std::string_view name);

}  // namespace burnish
