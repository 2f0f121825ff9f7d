// Parameters go by the paths of their modules in transformers, which PEFT and users' configs also use.
#pragma once

#include <compare>
#include <cstdint>
#include <string_view>
#include <utility>

namespace burnish {

/// A module's name within its layer, such as "self_attn.q_proj", or within the decoder. A family may declare any.
class Path {
 public:
  enum class Kind : uint8_t {
    Matrix,     ///< A linear module or an embedding.
    Norm,       ///< Its weight is a vector of gains.
    PlainNorm,  ///< Likewise, but stored as they are, whatever offset the decoder's other gains have.
    Filter,     ///< A convolution, whose weight is stored as [channels, 1, taps].
    Vector,     ///< A tensor that is no module, and so has no ".weight".
    Buffer,     ///< Likewise, and never trained.
    Experts,    ///< Likewise no module, with a matrix for each expert.
  };

  /// Stands for a module that is absent.
  constexpr Path() = default;
  /// `name` must be a literal.
  constexpr explicit Path(std::string_view name, Kind kind = Kind::Matrix)
      : stream_(stream_of(name)), name_(name), kind_(kind) {}

  /// A module of the vision tower or its projector, by its whole name below `model.`, such as
  /// "visual.blocks.0.attn.qkv". Its Site has no layer.
  static Path of_tower(std::string_view name, Kind kind = Kind::Matrix);

  constexpr explicit operator bool() const { return !name_.empty(); }
  constexpr bool is_of_tower() const { return is_of_tower_; }
  constexpr std::string_view name() const { return name_; }
  /// Without the branch's name: "q_proj".
  constexpr std::string_view short_name() const { return name_.substr(name_.find('.') + 1); }
  /// Without any parent's name: "up_proj" for "mlp.shared_expert.up_proj".
  constexpr std::string_view last_name() const { return name_.substr(name_.rfind('.') + 1); }
  constexpr Kind kind() const { return kind_; }
  /// Picks the module's random numbers: its adapter's starting values and dropout masks.
  constexpr uint64_t stream() const { return stream_; }

  auto operator<=>(const Path&) const = default;

 private:
  /// Checkpoints of format 1 depend on the listed numbers, and on the order that they give. Others are FNV-1a hashes.
  static constexpr uint64_t stream_of(std::string_view name) {
    constexpr std::pair<std::string_view, uint64_t> kStored[] = {
        {"embed_tokens", 0},          {"self_attn.q_proj", 2},  {"self_attn.k_proj", 3},
        {"self_attn.v_proj", 4},      {"self_attn.o_proj", 7},  {"mlp.gate_proj", 10},
        {"mlp.up_proj", 11},          {"mlp.down_proj", 12},    {"lm_head", 15},
        {"self_attn.qkv_proj", 16},   {"mlp.gate_up_proj", 17}, {"mlp.experts.gate_up_proj", 20},
        {"mlp.experts.down_proj", 21}};
    for (const auto& [stored, number] : kStored) {
      if (stored == name) return number;
    }
    uint64_t hash = 0xcbf29ce484222325;
    for (const char c : name) hash = (hash ^ static_cast<uint8_t>(c)) * 0x100000001b3;
    return hash;
  }

  uint64_t stream_ = 0;
  std::string_view name_;
  Kind kind_ = Kind::Matrix;
  bool is_of_tower_ = false;
};

/// The paths that most families share, and that specs have by default.
namespace paths {

inline constexpr Path kEmbedding{"embed_tokens"};
inline constexpr Path kFinalNorm{"norm", Path::Kind::Norm};
inline constexpr Path kHead{"lm_head"};  ///< Absent if the head is tied.
inline constexpr Path kPerLayerTable{"embed_tokens_per_layer"};
inline constexpr Path kPerLayerProjection{"per_layer_model_projection"};
inline constexpr Path kPerLayerNorm{"per_layer_projection_norm", Path::Kind::Norm};

inline constexpr Path kInputNorm{"input_layernorm", Path::Kind::Norm};
inline constexpr Path kPostAttentionNorm{"post_attention_layernorm", Path::Kind::Norm};
inline constexpr Path kPreMlpNorm{"pre_feedforward_layernorm", Path::Kind::Norm};
inline constexpr Path kPostMlpNorm{"post_feedforward_layernorm", Path::Kind::Norm};

inline constexpr Path kQuery{"self_attn.q_proj"};
inline constexpr Path kKey{"self_attn.k_proj"};
inline constexpr Path kValue{"self_attn.v_proj"};
inline constexpr Path kQueryKeyValue{"self_attn.qkv_proj"};
inline constexpr Path kQueryNorm{"self_attn.q_norm", Path::Kind::Norm};
inline constexpr Path kKeyNorm{"self_attn.k_norm", Path::Kind::Norm};
inline constexpr Path kSinks{"self_attn.sinks", Path::Kind::Vector};
inline constexpr Path kOutput{"self_attn.o_proj"};

inline constexpr Path kGate{"mlp.gate_proj"};
inline constexpr Path kUp{"mlp.up_proj"};
inline constexpr Path kGateUp{"mlp.gate_up_proj"};
inline constexpr Path kDown{"mlp.down_proj"};

inline constexpr Path kRouter{"mlp.gate"};
inline constexpr Path kExpertGateUp{"mlp.experts.gate_up_proj", Path::Kind::Experts};
inline constexpr Path kExpertDown{"mlp.experts.down_proj", Path::Kind::Experts};

}  // namespace paths

inline constexpr int kNoLayer = -1;

/// One module of a decoder.
struct Site {
  int layer = kNoLayer;
  Path path;

  bool is_of_experts() const { return path.kind() == Path::Kind::Experts; }
  bool is_of_tower() const { return path.is_of_tower(); }
  bool is_norm() const { return path.kind() == Path::Kind::Norm || path.kind() == Path::Kind::PlainNorm; }
  bool is_buffer() const { return path.kind() == Path::Kind::Buffer; }

  auto operator<=>(const Site&) const = default;
};

}  // namespace burnish
