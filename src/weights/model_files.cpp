#include "weights/model_files.h"

#include <algorithm>
#include <numeric>

#include <fmt/core.h>

#include "platform/files.h"

namespace burnish {

int64_t bytes_of(const Shards& shards) {
  int64_t total = 0;
  for (const auto& [file, shard] : shards) {
    for (const TensorToWrite& tensor : shard)
      total += std::accumulate(tensor.shape.begin(), tensor.shape.end(), size_of(tensor.dtype), std::multiplies());
  }
  return total;
}

void add_model_files(FileSet& files, Shards shards, const Json& config, const Notify& on_file) {
  int number = 0;
  Json::Object places;
  for (auto& entry : shards) {
    std::vector<TensorToWrite>& shard = entry.second;
    const std::string name = shards.size() == 1
                                 ? std::string(kWeightsFile)
                                 : fmt::format("model-{:05}-of-{:05}.safetensors", ++number, shards.size());
    if (on_file) on_file(name);
    // Wider types come first, so that every value is aligned.
    std::ranges::sort(shard, {}, [](const TensorToWrite& tensor) {
      return std::pair<int64_t, std::string_view>(-size_of(tensor.dtype), tensor.name);
    });
    files.add(name, [&shard](OutputFile& file) { write_safetensors(file, shard); });
    for (const TensorToWrite& tensor : shard) places.emplace_back(tensor.name, name);
  }
  if (shards.size() > 1) {
    const Json index =
        Json::Object{{"metadata", Json::Object{{"total_size", bytes_of(shards)}}}, {"weight_map", std::move(places)}};
    files.add(kWeightsIndexFile, index.dump(2) + '\n');
  }
  files.add("config.json", config.dump(2) + '\n');
}

void set_in_config(Json& config, std::string_view key, const Json& value) {
  config.set(key, value);
  for (auto& [name, member] : *config.get_if<Json::Object>()) {
    if (name == "text_config" && member.get_if<Json::Object>() != nullptr) member.set(key, value);
  }
}

void erase_from_config(Json& config, std::string_view key) {
  Json::Object& members = *config.get_if<Json::Object>();
  std::erase_if(members, [key](const auto& member) { return member.first == key; });
  for (auto& [name, member] : members) {
    if (name == "text_config" && member.get_if<Json::Object>() != nullptr) erase_from_config(member, key);
  }
}

void copy_files(std::span<const std::string_view> wanted, const std::filesystem::path& from, FileSet& files) {
  for (const std::string_view name : wanted) {
    if (const auto path = saved_file(from, name); path_exists(path)) files.add(name, MappedFile(path).text());
  }
}

bool is_weights_file(std::string_view name) {
  return name == kWeightsFile || name == kWeightsIndexFile ||
         (name.starts_with("model-0") && name.ends_with(".safetensors"));
}

}  // namespace burnish
