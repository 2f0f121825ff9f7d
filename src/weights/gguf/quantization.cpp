#include "weights/gguf/quantization.h"

#include <algorithm>
#include <charconv>

namespace burnish::gguf {
namespace {

constexpr Quantization kQuantizations[] = {
    {"bf16", Type::BF16, 32},  {"f16", Type::F16, 1},     {"q8_0", Type::Q8, 7}, {"q6_k", Type::Q6K, 18},
    {"q5_k_m", Type::Q5K, 17}, {"q4_k_m", Type::Q4K, 15}, {"q4_0", Type::Q4, 2}};

/// "blk.3.attn_q.weight" is of layer 3, and its kind is "attn_q.weight".
struct Name {
  int64_t layer = 0;
  std::string_view kind;

  explicit Name(std::string_view name) : kind(name) {
    constexpr std::string_view kStart = "blk.";
    if (!name.starts_with(kStart)) return;
    std::from_chars(name.data() + kStart.size(), name.data() + name.size(), layer);
    kind.remove_prefix(name.find('.', kStart.size()) + 1);
  }

  /// DeltaNet's projection counts, and the values' half of latent attention does not.
  bool makes_values() const { return kind == "attn_v.weight" || kind == "attn_qkv.weight"; }
};

/// The first and the last eighth, and every third in between.
bool gets_more_bits(int64_t index, int64_t count) {
  return index < count / 8 || index >= 7 * count / 8 || (index - count / 8) % 3 == 2;
}

/// For rows that are not whole blocks of 256, a type of short blocks that is at least as exact.
Type fitted_to(int64_t columns, Type type) {
  if (fits_row(type, columns)) return type;
  if (columns % kBlockValues != 0) return Type::F16;
  if (type == Type::Q4K) return Type::Q5;
  return type == Type::Q5K ? Type::Q5Shifted : Type::Q8;
}

class TypeRules {
 public:
  TypeRules(Type usual, const Architecture& architecture, const DecoderSpec& decoder, std::span<const Entry> tensors)
      : usual_(usual),
        layers_(std::ssize(decoder.layers)),
        has_tied_head_(decoder.tied_head),
        has_eight_experts_(decoder.has_experts() && decoder.all<ExpertsSpec>().front().get().count == 8),
        value_count_(std::ranges::count_if(tensors, [](const Entry& one) { return Name(one.name).makes_values(); })) {
    const AttentionSpec& attention = decoder.all<AttentionSpec>().front();
    const bool shares_keys = attention.key_heads != attention.query_heads;
    is_70b_ = layers_ == 80 && (architecture.name == "qwen2" || (architecture.name == "llama" && shares_keys));
  }

  /// Takes the matrices in the order of their layers.
  Type next(const Name& name) {
    const bool is_head = name.kind == (has_tied_head_ ? "token_embd.weight" : "output.weight");
    if (usual_ == Type::Q4) return is_head ? Type::Q8 : usual_;  // Four bits cost most there.
    if (usual_ != Type::Q4K && usual_ != Type::Q5K && usual_ != Type::Q6K) return usual_;

    if (is_head || (has_tied_head_ && name.kind == "per_layer_token_embd.weight")) return Type::Q6K;
    if (name.kind == "per_layer_model_proj.weight") return Type::BF16;
    if (name.makes_values()) return type_of_values(values_seen_++);
    if (has_eight_experts_ && name.kind == "attn_k.weight") return Type::Q8;
    if (has_eight_experts_ && name.kind == "attn_output.weight" && usual_ == Type::Q4K) return Type::Q5K;
    const bool is_down = name.kind.starts_with("ffn_down") && name.kind.ends_with(".weight");
    return is_down && gets_more_bits(name.layer, layers_) ? Type::Q6K : usual_;
  }

 private:
  /// In the largest models, these are so small a part that more bits cost little.
  Type type_of_values(int64_t index) const {
    if (has_eight_experts_) return Type::Q8;
    if (gets_more_bits(index, value_count_)) return Type::Q6K;
    return is_70b_ && usual_ == Type::Q4K ? Type::Q5K : usual_;
  }

  Type usual_;
  int64_t layers_;
  bool has_tied_head_;
  bool has_eight_experts_;
  bool is_70b_ = false;
  int64_t value_count_;
  int64_t values_seen_ = 0;
};

}  // namespace

std::span<const Quantization> quantizations() { return kQuantizations; }

void choose_types(const Quantization& quantization, const Architecture& architecture, const DecoderSpec& decoder,
                  File& file) {
  TypeRules rules(quantization.type, architecture, decoder, file.tensors());
  for (Entry& tensor : file.tensors()) {
    if (!tensor.type) tensor.type = fitted_to(tensor.shape.back(), rules.next(Name(tensor.name)));
  }
}

}  // namespace burnish::gguf
