#include "weights/trained_model.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "nn/decoder.h"
#include "platform/hash.h"
#include "weights/fused_experts.h"

namespace burnish {
namespace {

std::string digest_in_bf16(const BaseWeights& weights, const Parameter& parameter) {
  Hasher hasher;
  weights.read(parameter, DType::BF16, [&](const void* values, int64_t /*first*/, int64_t count) {
    hasher.add({static_cast<const char*>(values), count * parameter.value.columns * sizeof(BFloat16)});
  });
  return hasher.digest();
}

}  // namespace

std::set<ParameterId> choose_trained(const ModelConfig& model, const std::vector<NamePattern>& patterns,
                                     const std::function<void(size_t)>& unmatched, TowerTraining tower) {
  std::set<ParameterId> chosen;
  std::set<ParameterId> whole_tower;
  std::vector<bool> has_matched(patterns.size());
  for (const auto& [site, role] : own_parameters(model.decoder)) {
    const std::string name = tensor_name({site, role}, current_layout(model.multimodal));
    const std::string published = renamed(name, model.family->checkpoint_names);
    const bool in_tower = site.is_of_tower();
    if (in_tower) whole_tower.emplace(site, role);
    if (patterns.empty() && !in_tower) chosen.emplace(site, role);
    for (size_t i = 0; i < patterns.size(); ++i) {
      const NamePattern& pattern = patterns[i];
      if (in_tower ? !pattern.matches_in_tower(name) : !pattern.matches(name) && !pattern.matches(published)) continue;
      has_matched[i] = true;
      if (!in_tower || tower == TowerTraining::Always || (tower == TowerTraining::IfNamed && pattern.mentions_tower()))
        chosen.emplace(site, role);
    }
  }
  if (tower == TowerTraining::Always && std::ranges::none_of(chosen, &Site::is_of_tower, &ParameterId::first))
    chosen.merge(whole_tower);
  for (size_t i = 0; i < patterns.size(); ++i) {
    if (!has_matched[i]) unmatched(i);
  }
  return chosen;
}

TrainedModel::TrainedModel(const std::filesystem::path& base_folder, const ModelConfig& model, const BaseWeights& base,
                           const ModelSpec& spec)
    : base_(base),
      spec_(spec),
      config_(unchanged_config(base_folder, base, model, !spec.mxfp4)),
      tensors_(unchanged_tensors(base, model, !spec.mxfp4)) {
  // transformers loads a model in the type that this names, under either key.
  for (const std::string_view key : {"dtype", "torch_dtype"})
    set_in_config(config_, key, spec.dtype == DType::BF16 ? "bfloat16" : "float32");
}

Shards TrainedModel::shards(std::span<const Parameter> parameters, Backend* backend) const {
  std::map<std::string, TensorToWrite> written;
  for (const auto& [name, base] : tensors_)
    written[name] = {base.name, base.dtype, base.shape,
                     [&tensor = base](OutputFile& file) { tensor.write_values(file, 1); }};
  for (const Parameter& parameter : parameters) {
    if (!parameter.working) continue;
    std::vector<TensorPiece> pieces = base_.pieces_of(parameter);
    const int64_t rows = parameter.value.rows / std::ssize(pieces);
    if (spec_.decoder.tied_head && parameter.site.path == paths::kEmbedding)  // It may be stored as either.
      pieces.push_back({.name = tensor_name({.site = {.path = paths::kHead}}, kTextLayout)});
    for (const TensorPiece& piece : pieces) {
      const auto found = written.find(plain_name(piece.name));
      if (found == written.end()) continue;
      const DType dtype = found->second.dtype = parameter.working.dtype;
      found->second.write_values = [values = parameter.value.slice_rows(piece.first_row, rows), dtype,
                                    backend](OutputFile& file) { write_rows(file, values, dtype, *backend); };
    }
  }
  Shards shards;
  for (auto& [name, tensor] : written) shards[tensors_.at(name).base->file].push_back(std::move(tensor));
  fuse_loose_experts(base_, spec_.decoder, shards);
  return shards;
}

void TrainedModel::check_frozen(const BaseWeights& checkpoint) const {
  const std::string& source = checkpoint.file().source();
  if (!checkpoint.quantized().empty()) refuse("{}: is quantised; resume from another checkpoint", source);
  for (const Parameter& parameter : list_parameters({.decoder = spec_.decoder})) {
    if (spec_.trained.contains({parameter.site, parameter.role})) continue;
    if (digest_in_bf16(checkpoint, parameter) == digest_in_bf16(base_, parameter)) continue;
    refuse(
        "{}: its `{}` differs from the base model's, but this run freezes it; unfreeze it, or start a new run with "
        "that folder as `base_model`",
        source, tensor_name(parameter, find_layout(checkpoint.file())));
  }
}

int64_t TrainedModel::bytes() const { return bytes_of(shards(list_parameters(spec_), nullptr)); }

void TrainedModel::add_to(FileSet& files, const Parameters& parameters, Backend& backend) const {
  add_model_files(files, shards(parameters.all(), &backend), config_);
}

}  // namespace burnish
