#include "families/merged_model.h"

#include <algorithm>
#include <tuple>

#include "core/error.h"
#include "families/fields.h"
#include "families/lora.h"

namespace burnish {
namespace {

constexpr const char* kEmbedding = "model.embed_tokens.weight";
constexpr const char* kHead = "lm_head.weight";

MergedTensor unchanged(const Safetensors& file, const std::string& name, const StoredTensor& stored) {
  MergedTensor tensor{.name = name, .base = &stored, .packed = PackedMatrix::find(file, name)};
  if (!tensor.packed && !stored.dtype) {
    refuse("{}: tensor `{}` has type {}, which Burnish cannot write; merge with PEFT", stored.file, name,
           stored.type_name);
  }
  tensor.shape = tensor.packed ? tensor.packed->shape() : stored.shape;
  tensor.dtype = tensor.packed ? tensor.packed->dtype() : stored.dtype.value();
  return tensor;
}

/// A saved embedding or head may have a row for each of some new tokens.
void apply_change(const TensorChange& change, bool has_a_row_per_token, MergedTensor& tensor) {
  const auto check = [&](const StoredTensor& part, const Shape& shape) {
    if (shape == tensor.shape && (tensor.packed || is_floating(*tensor.base))) return;
    refuse("{}: changes `{}` as if it had shape {}, but the base model's is {} {}; check that the two belong together",
           part.file, tensor.name, describe(shape), tensor.base->type_name, describe(tensor.shape));
  };
  if (const StoredTensor* replacement = change.replacement) {
    if (has_a_row_per_token && replacement->shape.size() == 2)
      tensor.shape[0] = std::max<int64_t>(replacement->shape[0], 1);
    check(*replacement, replacement->shape);
  }
  if (change.a != nullptr) check(*change.a, {change.b->shape[0], change.a->shape[1]});
  tensor.change = change;
}

bool are_still_equal(const TensorChange& one, const TensorChange& other) {
  if (one.a != nullptr || other.a != nullptr) return false;
  if (one.replacement == nullptr || other.replacement == nullptr) return one.replacement == other.replacement;
  return holds_same_values(*one.replacement, *other.replacement);
}

}  // namespace

MergedModel::MergedModel(const std::filesystem::path& base_folder, const ModelConfig& model, const PeftChanges& adapter,
                         const std::optional<op::Quantization>& rounded_to, const Notify& notify)
    : base_(base_folder, model), config_(read_changed_config(base_folder, model.changes)) {
  const Safetensors& file = base_.file();
  for (const auto& [name, stored] : file.tensors()) {
    if (PackedMatrix::is_part(file, name)) continue;
    if (tensors_.emplace(plain_name(name), unchanged(file, name, stored)).second) continue;
    refuse("{}: holds `{}` under two names; download or make the model again", file.source(), name);
  }
  for (const Site site : projection_sites(model.decoder)) {
    MergedTensor& tensor = tensors_.at(module_name(model.decoder, site, kTextLayout) + ".weight");
    if (!tensor.packed) tensor.rounded_to = rounded_to;
  }
  std::erase_if(*config_.get_if<Json::Object>(),
                [](const auto& member) { return member.first == "quantization_config"; });
  apply(adapter, model, notify);
}

void MergedModel::apply(const PeftChanges& adapter, const ModelConfig& model, const Notify& notify) {
  // A tied matrix is stored once, but PEFT can change the embedding and the head apart.
  const char* twin = nullptr;
  for (const auto& [name, other, part] :
       {std::tuple{kHead, kEmbedding, Part::Head}, {kEmbedding, kHead, Part::Embedding}}) {
    if (tensors_.contains(name)) continue;
    twin = name;
    tensors_[name] = tensors_.at(other);
    tensors_[name].name = module_name(model.decoder, {.part = part}, find_layout(base_.file())) + ".weight";
  }
  for (const auto& [name, change] : adapter.by_tensor) {
    const auto found = tensors_.find(name);
    if (found == tensors_.end()) {
      refuse(
          "{}: holds `{}`, for which the base model has no place; check that the two belong together, or merge with "
          "PEFT",
          adapter.file.source(), name);
    }
    apply_change(change, name == kEmbedding || name == kHead, found->second);
  }

  const MergedTensor& embedding = tensors_.at(kEmbedding);
  const MergedTensor& head = tensors_.at(kHead);
  if (head.shape != embedding.shape) {
    refuse("{}: leaves {} tokens in the embedding but {} in the head; save both with the adapter",
           adapter.file.source(), embedding.shape[0], head.shape[0]);
  }
  if (head.shape[0] != model.decoder.vocabulary) set_in_config(config_, "vocab_size", head.shape[0]);
  if (!model.decoder.tied_head) return;
  if (!are_still_equal(embedding.change, head.change)) {
    notify("the adapter makes the head differ from the embedding, so the merged model does not tie them");
    set_in_config(config_, "tie_word_embeddings", false);
  } else if (twin != nullptr) {
    tensors_.erase(twin);
  }
}

Shards MergedModel::shards(int threads) const {
  Shards shards;
  for (const auto& entry : tensors_) {
    const MergedTensor& tensor = entry.second;
    shards[tensor.base->file].push_back({tensor.name, tensor.dtype, tensor.shape,
                                         [&tensor, threads](OutputFile& file) { tensor.write_values(file, threads); }});
  }
  return shards;
}

void MergedModel::add_to(FileSet& files, int threads, const Notify& on_file) const {
  add_model_files(files, shards(threads), config_, on_file);
}

}  // namespace burnish
