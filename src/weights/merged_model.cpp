#include "weights/merged_model.h"

#include <algorithm>
#include <tuple>

#include "core/error.h"
#include "families/fields.h"
#include "families/tensor_names.h"
#include "nn/decoder.h"
#include "weights/fused_experts.h"

namespace burnish {
namespace {

constexpr const char* kEmbedding = "model.embed_tokens.weight";
constexpr const char* kHead = "lm_head.weight";
constexpr const char* kPerLayerTable = "model.embed_tokens_per_layer.weight";

/// A saved embedding or head may have a row for each of some new tokens.
void apply_change(const TensorChange& change, bool has_a_row_per_token, MergedTensor& tensor) {
  const auto check = [&](const StoredTensor& path, const Shape& shape) {
    if (shape == tensor.shape && (tensor.packed || is_floating(*tensor.base))) return;
    refuse("{}: changes `{}` as if it had shape {}, but the base model's is {} {}; check that the two belong together",
           path.file, tensor.name, describe(shape), tensor.base->type_name, describe(tensor.shape));
  };
  if (const StoredTensor* replacement = change.replacement) {
    if (has_a_row_per_token && replacement->shape.size() == 2)
      tensor.shape[0] = std::max<int64_t>(replacement->shape[0], 1);
    check(*replacement, replacement->shape);
  }
  if (change.a != nullptr) check(*change.a, {change.b->shape[0], change.a->shape[1]});
  if (change.magnitudes != nullptr) {
    Shape shape = change.magnitudes->shape;
    shape.push_back(tensor.shape.back());
    check(*change.magnitudes, shape);
  }
  tensor.change = change;
}

bool are_still_equal(const TensorChange& one, const TensorChange& other) {
  if (one.a != nullptr || other.a != nullptr || one.token_rows != other.token_rows) return false;
  if (one.replacement == nullptr || other.replacement == nullptr) return one.replacement == other.replacement;
  return holds_same_values(*one.replacement, *other.replacement);
}

}  // namespace

MergedModel::MergedModel(const std::filesystem::path& base_folder, const ModelConfig& model, const PeftChanges& adapter,
                         std::span<const QuantizedSpec> rounded, const Notify& notify)
    : decoder_(model.decoder),
      base_(base_folder, model),
      config_(unchanged_config(base_folder, base_, model, !adapter.of_experts.empty())),
      tensors_(unchanged_tensors(base_, model, !adapter.of_experts.empty())) {
  round(rounded);
  apply_to_experts(adapter);
  apply(adapter, model, notify);
}

void MergedModel::round(std::span<const QuantizedSpec> projections) {
  for (const Parameter& parameter : list_parameters({.decoder = decoder_})) {
    const auto spec = std::ranges::find(projections, parameter.site, &QuantizedSpec::site);
    if (parameter.role != Role::Weight || spec == projections.end() || base_.keeps_fp8_codes(*spec)) continue;
    const auto matrix = std::make_shared<RoundedMatrix>(spec->format);
    for (const TensorPiece& piece : base_.pieces_of(parameter)) {
      MergedTensor& tensor = tensors_.at(plain_name(piece.name));
      if (tensor.packed) continue;
      tensor.rounded = matrix;
      tensor.first_row = piece.first_row;
      matrix->add_piece(*tensor.base);
    }
  }
}

void MergedModel::apply_to_experts(const PeftChanges& adapter) {
  for (const Parameter& parameter : list_parameters({.decoder = decoder_})) {
    const auto change = adapter.of_experts.find(parameter.site);
    if (parameter.role != Role::Weight || change == adapter.of_experts.end()) continue;
    for (const TensorPiece& piece : base_.pieces_of(parameter)) {
      MergedTensor& tensor = tensors_.at(plain_name(piece.name));
      tensor.change = change->second;
      tensor.inputs_first = decoder_.projection_at(parameter.site).inputs_first;
      tensor.first_row = piece.first_row;
    }
  }
}

void MergedModel::apply(const PeftChanges& adapter, const ModelConfig& model, const Notify& notify) {
  // A tied matrix is stored once, but PEFT can change the embedding and the head apart.
  const char* twin = nullptr;
  for (const auto& [name, other, path] :
       {std::tuple{kHead, kEmbedding, paths::kHead}, {kEmbedding, kHead, paths::kEmbedding}}) {
    if (tensors_.contains(name)) continue;
    twin = name;
    tensors_[name] = tensors_.at(other);
    tensors_[name].name = module_name({.path = path}, find_layout(base_.file())) + ".weight";
  }
  for (const auto& [name, change] : adapter.by_tensor) {
    const auto found = tensors_.find(name);
    if (found == tensors_.end() && is_unused_tensor(name, *model.family, model.decoder)) continue;
    if (found == tensors_.end()) {
      refuse(
          "{}: holds `{}`, for which the base model has no place; check that the two belong together, or merge with "
          "PEFT",
          adapter.file.source(), name);
    }
    apply_change(change, name == kEmbedding || name == kHead || name == kPerLayerTable, found->second);
  }

  const MergedTensor& embedding = tensors_.at(kEmbedding);
  MergedTensor& head = tensors_.at(kHead);
  if (model.decoder.tied_head && embedding.change.token_rows != nullptr) head.change = embedding.change;
  if (head.shape != embedding.shape) {
    refuse("{}: leaves {} tokens in the embedding but {} in the head; save both with the adapter",
           adapter.file.source(), embedding.shape[0], head.shape[0]);
  }
  if (head.shape[0] != model.decoder.vocabulary) set_in_config(config_, "vocab_size", head.shape[0]);
  if (const auto table = tensors_.find(kPerLayerTable); table != tensors_.end()) {
    if (table->second.shape[0] != head.shape[0]) {
      refuse("{}: leaves {} tokens in the embedding but {} in `embed_tokens_per_layer`; save both with the adapter",
             adapter.file.source(), head.shape[0], table->second.shape[0]);
    }
    if (head.shape[0] != model.decoder.vocabulary) set_in_config(config_, "vocab_size_per_layer_input", head.shape[0]);
  }
  if (!model.decoder.tied_head) return;
  if (!are_still_equal(embedding.change, head.change)) {
    notify("the adapter makes the head differ from the embedding, so the merged model does not tie them");
    set_in_config(config_, "tie_word_embeddings", false);
    erase_from_config(config_, "tie_embedding");  // LFM2's name for it, which would win.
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
  fuse_loose_experts(base_, decoder_, shards);
  return shards;
}

void MergedModel::add_to(FileSet& files, int threads, const Notify& on_file) const {
  add_model_files(files, shards(threads), config_, on_file);
}

}  // namespace burnish
