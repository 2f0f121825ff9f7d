#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "core/image.h"
#include "execute/generation_sizes.h"
#include "nn/decoder.h"

namespace burnish {

class ImageEncoder;

/// The device's side of generation: the texts, what the model remembers of them, and the passes that continue them.
/// Each text has a slot, and pages for its keys and values, but which ones is the caller's choice; see
/// generate/generator.h. Its memory stays on the device's arena until the caller's scope ends. Calls take effect in
/// order.
class GenerationRunner {
 public:
  struct Options {
    GenerationSizes sizes;
    int64_t mlp_rows = 0;
    bool adapters_off = false;
    ImageEncoder* encoder = nullptr;  ///< If the model has a tower.
    int64_t largest_image = 0;
  };

  /// The tokens of one text that a pass computes.
  struct Piece {
    int32_t slot = 0;
    int64_t earlier = 0;
    int64_t count = 0;
    bool is_long = false;            ///< See Decoder::longest_short_sample.
    std::span<const int32_t> pages;  ///< Enough for these tokens and the earlier ones.
    std::optional<op::Draw> draw{};  ///< If a token is to follow them. Its text and length are filled in.
    Images images{};                 ///< All of the text's. The piece must not start or end within one.
  };

  struct Choice {
    int32_t token = 0;
    float log_prob = 0;
  };
  /// Waits for one pass, though not for later ones, and gives a choice for each of its draws.
  using Pending = std::function<std::vector<Choice>()>;

  /// So many slots follow those of the texts. They hold only recurrent states.
  static constexpr int kSpareSlots = 2;

  /// The decoder must be prepared.
  GenerationRunner(Device& device, const Decoder& decoder, const ModelSpec& model, const Options& options);
  GenerationRunner(const GenerationRunner&) = delete;
  GenerationRunner& operator=(const GenerationRunner&) = delete;

  const GenerationSizes& sizes() const { return options_.sizes; }
  int64_t vocabulary() const { return vocabulary_; }
  int64_t longest_short() const { return decoder_.longest_short_sample(); }
  /// Whether the model has states that cannot be rewound, beside any keys and values.
  bool is_recurrent() const { return !state_.recurrent.empty(); }
  /// In tokens; 0 if it takes no images.
  int64_t largest_image() const { return options_.largest_image; }
  /// Whether the device works while the host goes on.
  bool is_queued() const { return is_queued_; }

  void write_text(int32_t slot, std::span<const int32_t> tokens);
  void copy_state(int32_t from_slot, int32_t to_slot);
  /// Starts to decode these texts' images, for later passes. It replaces the call before.
  void read_ahead(std::span<const Images> texts) const;

  /// Each chosen token joins its text on the device, so the next pass can be run before this one's choices are known.
  Pending run(std::vector<Piece> pieces);

  /// Runs the most demanding passes that the sizes allow, on no particular tokens.
  void rehearse();

 private:
  /// A pass's vectors on the device.
  struct Input {
    Tensor draws;
    Tensor text_places;
    Tensor drawing_rows;  ///< Absent if every token is followed by a draw.
    Batch batch;
  };

  Input upload(std::span<const Piece> pieces);
  /// Without `pieces`, the pass has no images.
  void compute(Input input, std::span<const Piece> pieces = {});
  void replay(const Input& input);
  Tensor results_of(int64_t draws, int part) const { return results_.slice_columns(part * draws, draws); }

  Device& device_;
  const Decoder& decoder_;
  DType dtype_;
  int64_t vocabulary_;
  Options options_;
  bool pretends_images_ = false;  ///< While it rehearses.
  bool is_queued_;
  int32_t idle_slot_;  ///< These two are for rows that only round a pass up to a recorded size.
  int32_t idle_page_;
  GenerationState state_;
  Tensor texts_;    ///< int32 [slots, longest]. The idle slot starts with the tower's stand-in.
  Tensor input_;    ///< int32: an Input lies here, at places that depend only on its sizes.
  Tensor results_;  ///< int32: the tokens, and then the bits of their log-probabilities
  /// By the number of rows and the top of the arena. One that is empty has been run once, but not yet recorded.
  std::map<std::pair<int64_t, int64_t>, std::function<void()>> recordings_;
  Input latest_;
};

}  // namespace burnish
