#include "execute/generation_runner.h"

#include <algorithm>
#include <bit>

#include "core/arithmetic.h"
#include "core/error.h"
#include "execute/image_encoder.h"

namespace burnish {
namespace {

using op::kPageTokens;

/// Vectors start on multiples of this.
constexpr int64_t kVectorAlignment = 4;

/// 1, 2, 3, 4, 6, 8, 12 and so on: few enough that each is worth recording.
int64_t recorded_size(int64_t rows) {
  return round_up(rows, std::max<int64_t>(1, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(rows))) / 2));
}

int64_t most_page_entries(const GenerationSizes& sizes) { return sizes.texts * ceil_div(sizes.longest, kPageTokens); }

int64_t input_words(const GenerationSizes& sizes) {
  return 3 * sizes.pass_tokens + (op::kDrawWords + 5) * sizes.texts + most_page_entries(sizes) + 10 * kVectorAlignment;
}

Stretch stretch_of(const GenerationRunner::Piece& piece) { return {piece.images, piece.earlier, piece.count}; }

bool has_images(const GenerationRunner::Piece& piece) { return !stretch_of(piece).own_images().empty(); }

void check_images(const GenerationRunner::Piece& piece, int64_t largest) {
  for (const int64_t end : {piece.earlier, piece.earlier + piece.count}) {
    if (piece.images.cut_at_most(end) != end) fail("a pass would cut an image after token {}", end);
  }
  for (const PlacedImage& image : stretch_of(piece).own_images()) {
    if (image.grid.tokens() > largest)
      fail("an image has {} tokens, but the plan is for up to {}", image.grid.tokens(), largest);
  }
}

Tensor push_zeros(Device& device, int64_t rows, int64_t columns) {
  const Tensor all = device.arena().push(DType::I32, 1, rows * columns);
  device.run(op::Zero{all});
  return all.reshape(rows, columns);
}

/// Lays vectors end to end, so that one copy carries them all.
class Parcel {
 public:
  explicit Parcel(const Tensor& room) : room_(room) {}

  /// Returns where they will lie. With `columns`, the view is that long whatever their number.
  Tensor add(std::span<const int32_t> values, std::optional<int64_t> columns = {}) {
    words_.resize(round_up(std::ssize(words_), kVectorAlignment));
    const Tensor view = room_.slice_columns(std::ssize(words_), columns.value_or(std::ssize(values)));
    words_.insert(words_.end(), values.begin(), values.end());
    return view;
  }
  void send(Backend& backend) const { backend.upload(words_.data(), room_.slice_columns(0, std::ssize(words_))); }

 private:
  Tensor room_;
  std::vector<int32_t> words_;
};

}  // namespace

GenerationRunner::GenerationRunner(Device& device, const Decoder& decoder, const ModelSpec& model,
                                   const Options& options)
    : device_(device),
      decoder_(decoder),
      dtype_(model.dtype),
      vocabulary_(model.decoder.vocabulary),
      options_(options),
      is_queued_(device.backend().info().total_memory > 0),
      idle_slot_(static_cast<int32_t>(sizes().texts + kSpareSlots)),
      idle_page_(static_cast<int32_t>(sizes().pages)),
      state_(decoder.push_state(device.arena(), idle_slot_ + 1, idle_page_ + 1)),
      texts_(push_zeros(device, idle_slot_ + 1, std::max<int64_t>(2, sizes().longest))),
      input_(push_zeros(device, 1, input_words(sizes()))),
      results_(push_zeros(device, 1, 2 * sizes().texts)) {
  // No kernel reads what was not written, but the self-check compares whole tensors.
  for (const auto* tensors : {&state_.caches, &state_.recurrent}) {
    for (const auto& [site, tensor] : *tensors)
      device.run(op::Zero{{tensor.data, tensor.dtype, tensor.rows, tensor.stride, tensor.stride}});
  }
  if (options.encoder != nullptr) write_text(idle_slot_, {&options.encoder->spec().stand_in, 1});
}

void GenerationRunner::write_text(int32_t slot, std::span<const int32_t> tokens) {
  device_.backend().upload(tokens.data(), texts_.slice_rows(slot, 1).slice_columns(0, std::ssize(tokens)));
}

void GenerationRunner::copy_state(int32_t from_slot, int32_t to_slot) {
  for (const auto& [site, states] : state_.recurrent)
    device_.run(op::Copy{states.slice_rows(from_slot, 1), states.slice_rows(to_slot, 1)});
}

void GenerationRunner::read_ahead(std::span<const Images> texts) const {
  if (options_.encoder == nullptr) return;
  std::vector<SourcedImage> all;
  for (const Images& images : texts) {
    for (const PlacedImage& image : images.all) all.push_back({image, images.source->shared_from_this()});
  }
  options_.encoder->expect(std::move(all));
}

GenerationRunner::Input GenerationRunner::upload(std::span<const Piece> pieces) {
  using Words = std::vector<int32_t>;
  const auto add = [](Words& words, int64_t value) { words.push_back(static_cast<int32_t>(value)); };
  Words text_places, positions, cache_places;  // NOLINT(readability-isolate-declaration): one for each token
  Words offsets{0}, earlier, slots, starts;    // NOLINT(readability-isolate-declaration): one for each piece
  Words draws, drawing_rows, pages;            // NOLINT(readability-isolate-declaration)
  int64_t longest_piece = 0;
  int64_t lengths = 0;
  for (const Piece& piece : pieces) {
    const int64_t length = piece.earlier + piece.count;
    const bool has_axes = options_.encoder != nullptr && !options_.encoder->spec().axes.empty();
    const int64_t behind = has_axes ? piece.earlier - position_after(piece.images, piece.earlier) : 0;
    for (int64_t position = piece.earlier; position < length; ++position) {
      add(text_places, piece.slot * texts_.stride + position);
      add(positions, position - behind + (piece.is_long ? longest_short() : 0));
      add(cache_places, int64_t{piece.pages[position / kPageTokens]} * kPageTokens + position % kPageTokens);
    }
    for (const PlacedImage& image : stretch_of(piece).own_images()) {
      std::fill_n(text_places.end() - (length - image.first), image.grid.tokens(),
                  static_cast<int32_t>(idle_slot_ * texts_.stride));
    }
    add(offsets, std::ssize(positions));
    add(earlier, piece.earlier);
    add(slots, piece.slot);
    add(starts, std::ssize(pages));
    pages.insert(pages.end(), piece.pages.begin(), piece.pages.begin() + ceil_div(length, kPageTokens));
    longest_piece = std::max(longest_piece, piece.count);
    lengths += length;
    if (!piece.draw) continue;
    op::Draw draw = *piece.draw;
    draw.text = piece.slot;
    draw.length = static_cast<int32_t>(length);
    std::ranges::copy(std::bit_cast<std::array<int32_t, op::kDrawWords>>(draw), std::back_inserter(draws));
    add(drawing_rows, std::ssize(positions) - 1);
  }

  Parcel parcel(input_);
  Input input;
  Batch& batch = input.batch;
  input.draws = parcel.add(draws).reshape(std::ssize(drawing_rows), op::kDrawWords);
  input.text_places = parcel.add(text_places);
  if (drawing_rows.size() < positions.size()) input.drawing_rows = parcel.add(drawing_rows);
  batch.positions = parcel.add(positions);
  batch.cache_places = parcel.add(cache_places);
  batch.offsets = parcel.add(offsets);
  batch.earlier = parcel.add(earlier);
  batch.slots = parcel.add(slots);
  batch.page_starts = parcel.add(starts);
  batch.pages = parcel.add(pages, most_page_entries(sizes()));
  batch.longest_sample = longest_piece;
  batch.mean_length = lengths / std::ssize(pieces);
  parcel.send(device_.backend());
  return input;
}

void GenerationRunner::compute(Input input, std::span<const Piece> pieces) {
  Arena& arena = device_.arena();
  const Arena::Scope scope(arena);
  input.batch.tokens = arena.push(DType::I32, 1, input.text_places.columns);
  device_.run(op::GatherTokens{texts_, input.text_places, input.batch.tokens});
  Pass pass{device_, input.batch, dtype_, {}, options_.adapters_off, &state_};
  if (pretends_images_) {
    options_.encoder->pretend(pass, {}, false, largest_image());
  } else if (std::ranges::any_of(pieces, has_images)) {
    PassLayout layout;
    std::ranges::transform(pieces, std::back_inserter(layout.stretches), stretch_of);
    options_.encoder->encode(pass, layout, false);
  }
  const Retention retention{.mlp_rows = options_.mlp_rows, .forward_only = true};
  Tensor hidden = decoder_.forward(pass, decoder_.embed(pass), retention).hidden;
  const int64_t draws = input.draws.rows;
  if (draws == 0) return;

  if (input.drawing_rows) {
    const Tensor all = std::exchange(hidden, arena.push(dtype_, draws, hidden.columns));
    device_.run(op::GatherRows{.source = all, .indices = input.drawing_rows, .output = hidden});
  }
  Tensor log_probs = results_of(draws, 1);
  log_probs.dtype = DType::F32;
  device_.run(op::ChooseTokens{.logits = decoder_.head().logits(pass, hidden),
                               .cap = decoder_.head().cap(),
                               .draws = input.draws,
                               .texts = texts_,
                               .log_probs = log_probs,
                               .tokens = results_of(draws, 0)});
}

/// A size is recorded when it comes a second time.
void GenerationRunner::replay(const Input& input) {
  const auto [entry, is_new] = recordings_.try_emplace({input.draws.rows, device_.arena().used()});
  if (is_new) return compute(input);
  // A back end that does not record runs this again each time, and `latest_` keeps its count of the work true.
  latest_ = input;
  if (!entry->second) entry->second = device_.backend().record([this] { compute(latest_); });
  entry->second();
}

GenerationRunner::Pending GenerationRunner::run(std::vector<Piece> pieces) {
  const int64_t wanted = std::ranges::count_if(pieces, [](const Piece& piece) { return piece.draw.has_value(); });
  for (const Piece& piece : pieces) check_images(piece, largest_image());
  const bool is_recorded = is_queued_ && wanted == std::ssize(pieces) &&
                           std::ranges::count(pieces, 1, &Piece::count) == wanted && !pretends_images_ &&
                           std::ranges::none_of(pieces, has_images);
  if (is_recorded) {
    pieces.resize(std::min(recorded_size(wanted), sizes().texts),
                  {.slot = idle_slot_, .count = 1, .pages = {&idle_page_, 1}, .draw = op::Draw{}});
  }
  const Input input = upload(pieces);
  is_recorded ? replay(input) : compute(input, pieces);
  if (wanted == 0) return [] { return std::vector<Choice>(); };

  const int64_t draws = input.draws.rows;
  return [wanted, draws, finish = device_.backend().start_download(results_.slice_columns(0, 2 * draws))] {
    std::vector<int32_t> words(2 * draws);
    finish(words.data());
    std::vector<Choice> choices(wanted);
    for (int64_t i = 0; i < wanted; ++i) choices[i] = {words[i], std::bit_cast<float>(words[draws + i])};
    return choices;
  };
}

// A short pass over quantised weights runs other ops, with workspaces of their own.
void GenerationRunner::rehearse() {
  const std::vector<int32_t> pages(ceil_div(sizes().longest, kPageTokens), idle_page_);
  const int64_t short_tokens = std::min(device_.backend().info().short_pass_tokens, sizes().pass_tokens);
  for (const int64_t tokens : {sizes().pass_tokens, short_tokens, sizes().texts}) {
    const int64_t texts = std::min(tokens, sizes().texts);
    std::vector<Piece> pieces;
    pieces.reserve(texts);
    for (int32_t i = 0; i < texts; ++i)
      pieces.push_back({.slot = i, .count = (tokens + i) / texts, .pages = pages, .draw = op::Draw{}});
    if (texts == 0) continue;
    run(pieces);
    pretends_images_ = largest_image() > 0;
    if (pretends_images_) run(pieces);
    pretends_images_ = false;
  }
  copy_state(0, idle_slot_);
}

}  // namespace burnish
