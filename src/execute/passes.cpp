#include "execute/passes.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "core/arithmetic.h"
#include "core/error.h"
#include "core/random.h"
#include "nn/tower/tower.h"

namespace burnish {
namespace {

/// Neighbouring samples that go into one pass.
struct Bundle {
  int64_t first = 0;
  int64_t count = 0;
  int64_t tokens = 0;
};

std::span<const int32_t> prompt_of(const Sample& sample) {
  const auto answer = std::ranges::find_if(sample.labels, [](int32_t label) { return label != kMaskedLabel; });
  return sample.input_ids.first(answer - sample.labels.begin());
}

/// Samples with the same prompt stay together, up to `most` tokens.
std::vector<Bundle> bundles_of(std::span<const Sample> samples, int64_t most) {
  std::vector<Bundle> bundles;
  for (int64_t index = 0; index < std::ssize(samples); ++index) {
    const Sample& sample = samples[index];
    const bool joins = index > 0 && bundles.back().tokens + sample.length() <= most && !prompt_of(sample).empty() &&
                       std::ranges::equal(prompt_of(sample), prompt_of(samples[index - 1]));
    if (!joins) bundles.push_back({.first = index});
    ++bundles.back().count;
    bundles.back().tokens += sample.length();
  }
  return bundles;
}

/// The longest first, each bundle goes to the rank that has the fewest tokens so far.
std::vector<int> ranks_of(std::span<const Bundle> bundles, int ranks) {
  std::vector<int> owners(bundles.size());
  if (ranks == 1) return owners;
  std::vector<int64_t> order(bundles.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t index) { return std::pair(-bundles[index].tokens, index); });
  std::vector<int64_t> tokens(ranks);
  for (const int64_t index : order) {
    const auto least = std::ranges::min_element(tokens);
    *least += bundles[index].tokens;
    owners[index] = static_cast<int>(least - tokens.begin());
  }
  return owners;
}

/// A sample, or one side of a pair.
struct Sequence {
  int64_t index = 0;  ///< Its sample's.
  int32_t first = 0;  ///< Where it starts in that.
  int32_t length = 0;
  bool is_long = false;  ///< See Decoder::longest_short_sample.
  int32_t shared = 0;    ///< So many tokens take the rows of the sequence before it.
};

/// Equal placeholders may stand for different images.
int64_t start_with_same_images(const Images& one, const Images& other) {
  const auto is_same = [](const PlacedImage& a, const PlacedImage& b) { return a.key == b.key && a.first == b.first; };
  const auto [mine, theirs] = std::ranges::mismatch(one.all, other.all, is_same);
  return std::min(mine != one.all.end() ? mine->first : op::kNoWindow,
                  theirs != other.all.end() ? theirs->first : op::kNoWindow);
}

bool is_placeholder(const Images& images, int64_t position) {
  const auto next = std::ranges::upper_bound(images.all, position, {}, &PlacedImage::first);
  return next != images.all.begin() && position < (next - 1)->end();
}

/// A row has at most one target, so the token that predicts an answer's first is not shared.
void share_start(const Sequence& before, Sequence& own, std::span<const Sample> samples, bool scores_prompts) {
  const Sample& sample = samples[own.index];
  const int64_t alike =
      before.is_long == own.is_long ? start_with_same_images(sample.images, samples[before.index].images) : 0;
  const int64_t most = std::min<int64_t>({before.length, own.length - 1, alike});
  while (own.shared < most && target_at(sample, own.first + own.shared, scores_prompts) == kMaskedLabel &&
         sample.input_ids[own.first + own.shared] == samples[before.index].input_ids[before.first + own.shared]) {
    ++own.shared;
  }
}

std::vector<Sequence> sequences_of(std::span<const Sample> samples, std::span<const int64_t> indices,
                                   int64_t longest_short, const PassOptions& options) {
  std::vector<Sequence> sequences;
  int64_t tokens = 0;
  int64_t rows = 0;
  for (const int64_t index : indices) {
    const auto second = static_cast<int32_t>(samples[index].chosen_length());
    for (const auto& [first, length] :
         {std::pair{0, second}, {second, static_cast<int32_t>(samples[index].rejected_length)}}) {
      if (length == 0) continue;
      Sequence own{index, first, length, length > longest_short};
      if (options.shares_prompts && !sequences.empty())
        share_start(sequences.back(), own, samples, options.scores_prompts);
      tokens += length;
      rows += length - own.shared;
      sequences.push_back(own);
    }
  }
  if (rows > most_shared_rows(tokens)) {
    for (Sequence& sequence : sequences) sequence.shared = 0;
  }
  return sequences;
}

}  // namespace

void check_sample(const Sample& sample, int64_t longest, int64_t vocabulary, int64_t largest_image) {
  if (sample.length() == 0 || sample.length() > longest || sample.labels.size() > sample.input_ids.size()) {
    fail("a sample has {} tokens and {} labels, but the plan is for 1 to {}", sample.length(), sample.labels.size(),
         longest);
  }
  const int64_t shortest = sample.rejected_length == 0 || sample.chosen_length() == 0
                               ? sample.length()
                               : std::min(sample.chosen_length(), sample.rejected_length);
  int64_t end = 0;
  for (const PlacedImage& image : sample.images.all) {
    if (image.grid.tokens() > largest_image)
      fail("an image has {} tokens, but the plan is for up to {}", image.grid.tokens(), largest_image);
    if (image.first < std::exchange(end, image.end()) || end > shortest)
      fail("an image does not lie within its sample");
  }
  const auto is_unknown = [&](int32_t id) { return id < 0 || id >= vocabulary; };
  // A placeholder's own id is never looked up, and may lie beyond the embedding.
  const auto is_unknown_text = [&](const int32_t& id) {
    const int64_t place = &id - sample.input_ids.data();
    return is_unknown(id) &&
           !is_placeholder(sample.images, place < sample.chosen_length() ? place : place - sample.chosen_length());
  };
  if (std::ranges::any_of(sample.input_ids, is_unknown_text) ||
      std::ranges::any_of(sample.labels, [&](int32_t id) { return id != kMaskedLabel && is_unknown(id); })) {
    refuse("a token id lies outside the model's vocabulary of {}; use the model's own tokenizer", vocabulary);
  }
}

std::vector<std::vector<int64_t>> cut_into_passes(std::span<const Sample> samples, int64_t capacity, int rank,
                                                  int ranks, bool shares_prompts) {
  constexpr size_t kOpenPasses = 16;  // Bounds the search, for an evaluation set of any size.
  int64_t tokens = 0;
  for (const Sample& sample : samples) tokens += sample.length();
  const std::vector<Bundle> bundles =
      bundles_of(samples, shares_prompts ? std::min(capacity, ceil_div(tokens, ranks)) : 0);
  const std::vector<int> owners = ranks_of(bundles, ranks);

  std::vector<std::vector<int64_t>> passes;
  std::vector<int64_t> room;
  for (size_t i = 0; i < bundles.size(); ++i) {
    if (owners[i] != rank) continue;
    const auto [first, count, length] = bundles[i];
    if (length > capacity) fail("a sample of {} tokens does not fit in a pass of {}", length, capacity);
    size_t pass = room.size() - std::min(room.size(), kOpenPasses);
    while (pass < room.size() && room[pass] < length) ++pass;
    if (pass == room.size()) {
      passes.emplace_back();
      room.push_back(capacity);
    }
    for (int64_t index = first; index < first + count; ++index) passes[pass].push_back(index);
    room[pass] -= length;
  }
  return passes;
}

int64_t most_shared_rows(int64_t tokens) { return tokens - ceil_div(tokens, 8); }

int32_t target_at(const Sample& sample, int64_t position, bool scores_prompt) {
  const int32_t label = sample.target_of(position);
  const bool is_prompt = label == kMaskedLabel && position + 1 < sample.chosen_length();
  return scores_prompt && is_prompt && !is_placeholder(sample.images, position + 1) ? sample.input_ids[position + 1]
                                                                                    : label;
}

PassInput upload_pass(Device& device, const Decoder& decoder, std::span<const Sample> samples,
                      std::span<const int64_t> indices, const PassOptions& options) {
  int64_t tokens = 0;
  for (const int64_t index : indices) tokens += samples[index].length();
  tokens = std::max(tokens, options.pretended_tokens);

  // Each vector is a row of one matrix, so that one copy carries them all.
  enum Row : uint8_t { Tokens, Positions, TokenKeys, Offsets, Rows, RowOfToken, Ids, Weights, RowCount };
  const Tensor matrix = device.arena().push(DType::I32, RowCount, tokens + 1);
  std::vector<int32_t> host(RowCount * matrix.stride);
  const auto at = [&](Row row, int64_t column) -> int32_t& { return host[row * matrix.stride + column]; };

  PassInput input;
  std::vector<int32_t>& sources = input.layout.rows = std::vector<int32_t>(tokens);
  const int32_t stand_in = decoder.tower() != nullptr ? decoder.tower()->spec().stand_in : 0;
  const int64_t longest_short = decoder.longest_short_sample();
  int32_t token = 0;
  int32_t rows = 0;
  int32_t targets = 0;
  int64_t count = 0;
  for (const auto& [index, first, length, is_long, shared] : sequences_of(samples, indices, longest_short, options)) {
    const Sample& sample = samples[index];
    const uint64_t sample_key = random_bits(options.dropout_key, index);
    if (first == 0) input.target_counts.push_back(0);
    input.layout.stretches.push_back({sample.images, 0, length});
    input.batch.longest_sample = std::max<int64_t>(input.batch.longest_sample, length);
    for (int32_t position = 0; position < length; ++position, ++token) {
      at(Positions, token) = static_cast<int32_t>(is_long ? longest_short : 0) + position;
      const int32_t row = sources[token] = position < shared ? sources[at(Offsets, count - 1) + position] : rows++;
      if (position < shared) continue;
      at(Tokens, row) = is_placeholder(sample.images, position) ? stand_in : sample.input_ids[first + position];
      at(TokenKeys, row) = static_cast<int32_t>(random_bits(sample_key, first + position));
      const int32_t label = target_at(sample, first + position, options.scores_prompts);
      at(RowOfToken, row) = label != kMaskedLabel ? targets : -1;
      if (label == kMaskedLabel) continue;
      at(Rows, targets) = row;
      at(Ids, targets) = label;
      at(Weights, targets++) = std::bit_cast<int32_t>(options.target_weight);
      ++input.target_counts.back();
    }
    at(Offsets, ++count) = token;
  }
  device.backend().upload(host.data(), {matrix.data, DType::I32, 1, std::ssize(host), std::ssize(host)});

  const auto view = [&](Row row, int64_t size) { return matrix.slice_rows(row, 1).slice_columns(0, size); };
  input.batch.tokens = view(Tokens, rows);
  input.batch.positions = view(Positions, tokens);
  input.batch.offsets = view(Offsets, count + 1);
  if (rows < tokens) input.batch.shared = SharedRows(device, sources, rows);
  input.targets = {.rows = view(Rows, targets),
                   .row_of_token = view(RowOfToken, rows),
                   .ids = view(Ids, targets),
                   .rows_on_host = {&at(Rows, 0), &at(Rows, targets)}};
  if (options.trains) {
    input.batch.token_keys = view(TokenKeys, rows);
    input.targets.weights = view(Weights, targets);
    input.targets.weights.dtype = DType::F32;
  }
  return input;
}

}  // namespace burnish
