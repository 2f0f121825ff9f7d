// The names that transformers and PEFT give to a decoder's modules and tensors.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "families/family.h"
#include "io/safetensors.h"
#include "nn/parameters.h"

namespace burnish {

/// Where the decoder stands in the tree of modules.
struct NameLayout {
  std::string_view decoder;
  std::string_view head;
};

inline constexpr NameLayout kTextLayout{"model", "lm_head"};
inline constexpr NameLayout kMultimodalLayout{"model.language_model", "lm_head"};
/// Multimodal checkpoints are still saved so, and older adapters were.
inline constexpr NameLayout kOriginalMultimodalLayout{"language_model.model", "language_model.lm_head"};
inline constexpr std::array kNameLayouts = {kTextLayout, kMultimodalLayout, kOriginalMultimodalLayout};

/// The layout of the modules that today's transformers builds, which is what PEFT goes by.
constexpr const NameLayout& current_layout(bool multimodal) { return multimodal ? kMultimodalLayout : kTextLayout; }

/// The name with each of `ours` that it holds replaced by `theirs`.
std::string renamed(std::string name, std::span<const Rename> renames);

/// "model.layers.0.self_attn.q_proj". The tower's modules have their current names in any layout.
std::string module_name(Site site, const NameLayout& layout);

/// Every name that a tower's module or tensor has had in transformers or in published files, from the current one.
std::vector<std::string> tower_spellings(const std::string& name);

/// The one of those that a checkpoint or an adapter holds, or else the name itself.
std::string tower_name_in(const Safetensors& file, const std::string& name);

/// The number that PEFT's `layers_to_transform` goes by, in the decoder or in the tower. It may be kNoLayer.
int layer_number(Site site);

/// The name in a checkpoint of one of the model's own parameters.
std::string tensor_name(const Parameter& parameter, const NameLayout& layout);

/// The name in a PEFT file of a trainable parameter of `model`.
std::string adapter_tensor_name(const ModelSpec& model, const Parameter& parameter, const NameLayout& layout);

/// As files state it: vectors have one dimension, and experts' weights three. PEFT's B for experts is [outputs, rank *
/// experts]; see index_in_peft_b.
Shape stored_shape(const DecoderSpec& decoder, const Parameter& parameter);

constexpr int64_t index_in_peft_b(int64_t experts, int64_t ranks, int64_t expert, int64_t rank, int64_t output) {
  return (output * ranks + rank) * experts + expert;
}

/// A tensor that holds some of a parameter's rows, or all.
struct TensorPiece {
  std::string name;
  Shape shape;
  int64_t first_row = 0;
};

/// How `file` holds one of the model's own parameters when it is not quantised, in the order of the rows: as one
/// tensor, or as one for each projection of each expert. `other_names` apply if it lacks the usual name.
std::vector<TensorPiece> pieces_of(const DecoderSpec& decoder, const Parameter& parameter, const Safetensors& file,
                                   const NameLayout& layout, std::span<const Rename> other_names);

/// The layout of a checkpoint's or adapter's names.
NameLayout find_layout(const Safetensors& file);

/// An adapter's tensor name without what PEFT puts before the base model's own.
std::string_view without_adapter_prefix(std::string_view name);

/// One name for a tensor under any layout: for the decoder's, that of kTextLayout.
std::string plain_name(std::string_view name);

/// Whether a checkpoint's or adapter's tensor belongs to a tower for images or sound, or to its projector.
bool is_vision_tensor(std::string_view name);

/// Whether it is one of those that no image passes through, such as the tower for sound.
bool is_beside_tower(std::string_view name);

/// Whether it is one that the family's files may hold, though nothing reads it.
bool is_unused_tensor(std::string_view name, const Family& family, const DecoderSpec& decoder);

}  // namespace burnish
