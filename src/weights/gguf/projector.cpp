#include "weights/gguf/projector.h"

#include <algorithm>
#include <vector>

#include "core/error.h"
#include "weights/gguf/quantization.h"

namespace burnish::gguf {
namespace {

constexpr std::string_view kQwenEnds[] = {"v.patch_embd", "v.position_embd", "v.post_ln", "mm.0", "mm.2"};
constexpr std::string_view kQwenLayer[] = {"ln1", "attn_qkv", "attn_out", "ln2", "ffn_up", "ffn_down"};
constexpr ProjectorType kQwen{
    .name = "qwen3vl_merger", .ends = kQwenEnds, .layer = kQwenLayer, .theta = 1e4, .frames = 2, .merged = 2};

constexpr std::string_view kGemma3Ends[] = {"v.patch_embd", "v.position_embd", "v.post_ln", "mm.soft_emb_norm",
                                            "mm.input_projection"};
constexpr std::string_view kGemma3Layer[] = {"ln1",      "attn_q", "attn_k", "attn_v",
                                             "attn_out", "ln2",    "ffn_up", "ffn_down"};
constexpr ProjectorType kGemma3{.name = "gemma3", .ends = kGemma3Ends, .layer = kGemma3Layer};

constexpr std::string_view kGemma4Ends[] = {"v.patch_embd", "v.position_embd", "mm.input_projection"};
constexpr std::string_view kGemma4Layer[] = {"ln1",         "attn_q",   "attn_k",         "attn_v", "attn_q_norm",
                                             "attn_k_norm", "attn_out", "attn_post_norm", "ln2",    "ffn_gate",
                                             "ffn_up",      "ffn_down", "ffn_post_norm"};
constexpr ProjectorType kGemma4{.name = "gemma4v",
                                .ends = kGemma4Ends,
                                .layer = kGemma4Layer,
                                .theta = 100,
                                .rescales_pixels = true,
                                .fault = "take a recent build, since 9222 computes Gemma 4's projector wrongly"};

constexpr std::string_view kGemma4UnifiedEnds[] = {"v.patch_norm.1",  "v.patch_embd",   "v.patch_norm.2",
                                                   "v.position_embd", "v.patch_norm.3", "mm.input_projection"};
constexpr ProjectorType kGemma4Unified{.name = "gemma4uv",
                                       .ends = kGemma4UnifiedEnds,
                                       .is_convolution = false,
                                       .fault = "take a recent build, since 9222 cannot load this projector"};

const ProjectorType& type_for(const Architecture& architecture, const TowerSpec& tower) {
  if (architecture.rope_sections) return kQwen;
  if (architecture.name == "gemma3") return kGemma3;
  if (architecture.name == "gemma4") return tower.blocks.empty() ? kGemma4Unified : kGemma4;
  architecture.reject(fmt::format("Burnish cannot write the vision tower of {} as GGUF", architecture.name));
}

/// The chain's last step of that kind, or null.
template <typename Step>
const Step* last_of(const tower::Chain& chain) {
  const auto found = std::find_if(chain.rbegin(), chain.rend(),
                                  [](const tower::Step& step) { return std::holds_alternative<Step>(step); });
  return found == chain.rend() ? nullptr : &std::get<Step>(*found);
}

/// All of a tower's layers are alike.
struct Sizes {
  int64_t width = 0;
  int64_t mlp_width = 0;
  const tower::Attention* attention = nullptr;  ///< Null if there are no layers.
  const tower::Glu* glu = nullptr;

  explicit Sizes(const TowerSpec& tower) : width(width_after(tower.stem, tower.patches.values(), tower.patches)) {
    if (tower.blocks.empty()) return;
    const tower::Chain& mlp = tower.blocks.at(1);
    attention = last_of<tower::Attention>(tower.blocks.front());
    glu = last_of<tower::Glu>(mlp);
    const auto is_linear = [](const tower::Step& step) { return std::holds_alternative<tower::Linears>(step); };
    mlp_width = std::get<tower::Linears>(*std::ranges::find_if(mlp, is_linear)).parts.front().outputs;
  }
};

void check_layers(const Architecture& architecture, const ProjectorType& type, const Sizes& sizes) {
  const tower::Attention& attention = *sizes.attention;
  if (attention.key_heads != attention.heads)
    architecture.reject("the vision tower has fewer heads of keys than of queries, which llama.cpp lacks");
  if (attention.heads * attention.head_size != sizes.width)
    architecture.reject("the vision tower's `head_dim` times its heads is not its `hidden_size`, as llama.cpp needs");
  if (type.theta != 0 && attention.theta != type.theta)
    architecture.reject(fmt::format("the vision tower's `rope_theta` is not {}, as in llama.cpp", type.theta));
  if (sizes.glu != nullptr && sizes.glu->activation != op::Activation::GeluTanh)
    architecture.reject("the vision tower's activation is not the one that llama.cpp has");
  if (&type == &kGemma3 && sizes.mlp_width == sizes.width)
    architecture.reject("the vision tower's MLP is as wide as the tower, so llama.cpp would swap its two matrices");
}

/// In the model's file, pair i of RoPE takes axis i mod 3. Qwen3-VL gives its last pairs to time instead, but those
/// turn too slowly for an image's rows and columns to matter.
void check_axes(const Architecture& architecture, const DecoderSpec& decoder) {
  constexpr float kSlow = 1e-5F;  // Radians for each position.
  const std::vector<uint8_t>& axes = decoder.tower->axes;
  for (size_t pair = 0; pair < axes.size(); ++pair) {
    if (axes[pair] != pair % 3 && decoder.ropes.at(0).inverse_frequencies.at(pair) > kSlow)
      architecture.reject("`mrope_section` is too uneven for llama.cpp, in which the three axes take turns");
  }
}

void describe_pixels(const ProjectorType& type, const PatchSpec& patches, File& file) {
  std::array<float, 3> mean = patches.mean;
  std::array<float, 3> deviation = patches.deviation;
  for (size_t channel = 0; type.rescales_pixels && channel < mean.size(); ++channel) {
    mean[channel] -= deviation[channel];  // (x - m) / d = 2 (x - (m - d)) / 2d - 1
    deviation[channel] *= 2;
  }
  file.set_list("clip.vision.image_mean", mean);
  file.set_list("clip.vision.image_std", deviation);
  file.set_count("clip.vision.patch_size", patches.side);
  file.set_count(type.merged != 0 ? "clip.vision.spatial_merge_size" : "clip.vision.projector.scale_factor",
                 patches.merged);
}

void describe_sizing(const TowerSpec& tower, const ImageProcessor& processor, File& file) {
  constexpr int64_t kAnySide = 16;  // In tokens. The key is needed even where nothing depends on it.
  const tower::Positions& positions = *last_of<tower::Positions>(tower.stem);
  const bool is_square = positions.table == tower::Positions::Table::Stretched;
  file.set_count("clip.vision.image_size",
                 is_square ? positions.side * tower.patches.side : kAnySide * tower.patches.token_side());
  if (const auto* range = std::get_if<sizing::Nearest>(&processor.rule)) {
    file.set_count("clip.vision.image_min_pixels", range->least_pixels);
    file.set_count("clip.vision.image_max_pixels", range->most_pixels);
  }
}

}  // namespace

const ProjectorType& projector_type_of(const Architecture& architecture, const DecoderSpec& decoder) {
  const TowerSpec& tower = *decoder.tower;
  const ProjectorType& type = type_for(architecture, tower);
  if (tower.patches.frames != type.frames)
    architecture.reject(fmt::format("`temporal_patch_size` is not {}, as in llama.cpp", type.frames));
  if (type.merged != 0 && tower.patches.merged != type.merged)
    architecture.reject(fmt::format("`spatial_merge_size` is not {}, as in llama.cpp", type.merged));
  if (decoder.per_layer_width() > 0 && tower.stand_in != 0)
    architecture.reject("`pad_token_id` is not 0, whose per-layer embeddings llama.cpp gives to an image");
  if (!tower.blocks.empty()) check_layers(architecture, type, Sizes(tower));
  check_axes(architecture, decoder);
  return type;
}

bool ollama_takes_projector(const Architecture& architecture) { return architecture.name == "gemma3"; }

std::optional<std::array<int64_t, 2>> token_limits_of(const ImageProcessor& processor) {
  if (const auto* range = std::get_if<sizing::Nearest>(&processor.rule)) {
    const int64_t area = int64_t{processor.token_side} * processor.token_side;
    return {{std::max<int64_t>(range->least_pixels / area, 1), std::max<int64_t>(range->most_pixels / area, 1)}};
  }
  // llama.cpp rounds a small image up to its least size, where the processor rounds down to the budget.
  if (const auto* budget = std::get_if<sizing::Budget>(&processor.rule))
    return {{budget->tokens - budget->tokens / 10, budget->tokens}};
  return std::nullopt;
}

void describe_projector(const ProjectorType& type, const DecoderSpec& decoder, const ImageProcessor& processor,
                        File& file) {
  const TowerSpec& tower = *decoder.tower;
  const Sizes sizes(tower);
  file.set_count("general.file_type", std::ranges::find(quantizations(), Type::BF16, &Quantization::type)->file_type);
  file.set_flag("clip.has_vision_encoder", true);
  file.set_text("clip.projector_type", type.name);
  file.set_flag("clip.use_gelu", true);
  file.set_count("clip.vision.block_count", std::ssize(tower.blocks) / 2);
  file.set_count("clip.vision.embedding_length", sizes.width);
  file.set_count("clip.vision.feed_forward_length", sizes.mlp_width);
  file.set_count("clip.vision.projection_dim", decoder.width);
  file.set_count("clip.vision.attention.head_count", sizes.attention != nullptr ? sizes.attention->heads : 1);
  file.set_number("clip.vision.attention.layer_norm_epsilon", last_of<tower::Norm>(tower.projector)->epsilon);
  describe_pixels(type, tower.patches, file);
  describe_sizing(tower, processor, file);
  if (tower.taps.empty()) return;
  std::vector<bool> is_tapped(tower.blocks.size() / 2);
  for (const TowerSpec::Tap& tap : tower.taps) is_tapped.at(tap.block / 2) = true;
  file.set_list("clip.vision.is_deepstack_layers", is_tapped);
}

}  // namespace burnish::gguf
