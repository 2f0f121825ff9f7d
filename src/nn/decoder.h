#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "nn/block.h"
#include "nn/head.h"
#include "nn/parameters.h"

namespace burnish {

class Tower;

/// What forward keeps for backward, and where.
struct Retention {
  int64_t recomputed = 0;       ///< The first so many blocks keep only their input, and run again in backward.
  int64_t offloaded = 0;        ///< The first so many of those keep it on the host. At most all blocks but two.
  int64_t mlp_rows = 0;         ///< If not 0, recomputed MLPs run on this many tokens at a time.
  bool keeps_branches = false;  ///< Recomputed blocks also keep their post-norm's input, and so skip a product.
  bool forward_only = false;    ///< No backward will follow. Of the others, only `mlp_rows` counts.
  int64_t kept_scores = 0;      ///< See op::AttentionBackward.
};

/// Hears of each layer's backward, from the last layer to the first.
class LayerListener {
 public:
  virtual ~LayerListener() = default;

  virtual void before_layer(int layer) = 0;
  /// By then, all that this pass adds to the layer's gradients is on the device's queue.
  virtual void after_layer(int layer) = 0;
};

/// Keeps the layers' memory while they take turns in two windows, the even ones in the first. It sees only bytes.
class LayerStore {
 public:
  virtual ~LayerStore() = default;

  /// Returns once the layer is in its window, and starts to bring its neighbour `next`, if there is such a layer.
  virtual void fetch(int layer, int next) = 0;
  /// Takes what the window now holds as the layer.
  virtual void keep(int layer) = 0;
};

struct DecoderLayout {
  GradientLayout gradients = GradientLayout::Whole;
  bool layers_in_windows = false;  ///< It then needs a LayerStore, and masters for whatever it trains.
  bool table_on_host = false;      ///< The frozen table of per-layer embeddings lies in pinned memory.
};

/// A decoder-only transformer with its adapters, on one device.
class Decoder {
 public:
  struct Saved {
    struct OfBlock {
      Tensor stored;                     ///< x, and beside it the post-norm's input if that is kept.
      std::optional<Block::Saved> kept;  ///< Absent if it is to be recomputed.
      std::span<std::byte> offloaded;    ///< The copy of `stored` on the host, if it is itself reused.
      int64_t arena_used;                ///< Before it ran.
    };
    int64_t mlp_rows;
    int64_t kept_scores;
    Activations d_residual;
    SideTensors sides;
    PerLayerEmbedding::Saved per_layer;
    std::vector<OfBlock> blocks;
    Tensor last_x;
    Tensor hidden;  ///< [tokens, width]: the result, after the final norm and the logits' scale
  };

  /// Takes its persistent memory from the device's arena. The parameters' values are left for the caller to write.
  Decoder(Device& device, const ModelSpec& model, int64_t longest_sample, const DecoderLayout& layout = {});

  const Parameters& parameters() const { return parameters_; }
  const Head& head() const { return head_; }
  /// Null if the model has none.
  const Tower* tower() const { return tower_.get(); }
  /// The samples beyond this length have positions that start here, in the rotations' long part.
  int64_t longest_short_sample() const { return longest_short_; }
  int64_t blocks() const { return std::ssize(blocks_); }
  int layers() const { return static_cast<int>(layer_memory_.size()); }

  /// All that the layer's forward and backward read, apart from the trainable values.
  std::span<std::byte> memory_of(int layer) const { return layer_memory_[layer]; }
  void use_store(LayerStore& store) { store_ = &store; }
  bool has_store() const { return store_ != nullptr; }

  /// The way to write frozen parameters. `write` gets them all at once, or with a store a layer at a time.
  void write_parameters(const std::function<void(const Parameters&)>& write) const;

  /// Must run before a forward whenever trainable values have changed. The first call also brings the frozen parameters
  /// into their final form, after which they must not be written.
  void prepare(Device& device);

  /// Sets DoRA's magnitudes and the tokens' trained rows so that they change nothing. The frozen parameters must have
  /// been written.
  void start_from_base(Device& device) const;

  bool is_loaded() const { return is_loaded_; }
  /// Makes the next `prepare` a first one again.
  void reload() { is_loaded_ = false; }

  /// Pushes room for what generation keeps between passes.
  GenerationState push_state(Arena& arena, int64_t slots, int64_t pages) const;

  /// Pushes and returns the embeddings of the batch's tokens. Forward puts the images' vectors among them.
  Tensor embed(const Pass& pass) const;

  /// It may overwrite `embeddings`. Offloaded values stay on the device's pinned arena until the caller's scope ends.
  Saved forward(Pass pass, const Tensor& embeddings, const Retention& retention) const;

  /// `saved.hidden` must hold its own gradient. Adds to the parameters' gradients.
  void backward(Pass pass, const Saved& saved, LayerListener* listener = nullptr) const;

  /// Makes the calls to the store that a forward would; with a listener, then also all those of a backward.
  void pass_without_tokens(LayerListener* listener) const;

 private:
  void build_layers(Device& device, const BuildContext& context, int64_t window_bytes);
  std::span<const Block> blocks_of(int layer) const;
  void fetch(int layer, int next) const;
  void change_layers(const std::function<void(int)>& change) const;
  void stage_outside_layers(Device& device, bool starts) const;

  Parameters parameters_;
  VocabularyMatrix embedding_;
  float embedding_scale_;
  Head head_;
  std::optional<PerLayerEmbedding> per_layer_;
  std::vector<Block> blocks_;
  Tensor last_scale_;  ///< The last block's stream scale.
  std::vector<std::span<std::byte>> layer_memory_;
  LayerStore* store_ = nullptr;
  Norm final_norm_;
  Scale logit_scale_;
  std::shared_ptr<const Tower> tower_;
  int64_t longest_short_ = op::kNoWindow;
  bool is_loaded_ = false;
};

/// What a Decoder takes from the arenas.
struct DecoderBytes {
  int64_t device = 0;
  int64_t pinned = 0;
  int64_t largest_layer = 0;
};

DecoderBytes measure_decoder(const ModelSpec& model, int64_t longest_sample, const DecoderLayout& layout = {});

/// The parameters that a Decoder of this model would have, for their names and shapes. They point to no memory.
std::vector<Parameter> list_parameters(const ModelSpec& model);

/// Those that full fine-tuning trains.
std::set<ParameterId> own_parameters(const DecoderSpec& decoder);

}  // namespace burnish
