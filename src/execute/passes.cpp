#include "execute/passes.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "core/error.h"
#include "core/random.h"

namespace burnish {
namespace {

/// The longest first, each sample goes to the rank that has the fewest tokens so far.
std::vector<int> ranks_of(std::span<const Sample> samples, int ranks) {
  std::vector<int> owners(samples.size());
  if (ranks == 1) return owners;
  std::vector<int64_t> order(samples.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t index) { return std::pair(-samples[index].length(), index); });
  std::vector<int64_t> tokens(ranks);
  for (const int64_t index : order) {
    const auto least = std::ranges::min_element(tokens);
    *least += samples[index].length();
    owners[index] = static_cast<int>(least - tokens.begin());
  }
  return owners;
}

}  // namespace

void check_sample(const Sample& sample, int64_t longest, int64_t vocabulary) {
  if (sample.length() == 0 || sample.length() > longest || sample.labels.size() > sample.input_ids.size()) {
    fail("a sample has {} tokens and {} labels, but the plan is for 1 to {}", sample.length(), sample.labels.size(),
         longest);
  }
  const auto is_unknown = [&](int32_t id) { return id < 0 || id >= vocabulary; };
  if (std::ranges::any_of(sample.input_ids, is_unknown) ||
      std::ranges::any_of(sample.labels, [&](int32_t id) { return id != kMaskedLabel && is_unknown(id); })) {
    refuse("a token id lies outside the model's vocabulary of {}; use the model's own tokenizer", vocabulary);
  }
}

std::vector<std::vector<int64_t>> cut_into_passes(std::span<const Sample> samples, int64_t capacity, int rank,
                                                  int ranks) {
  constexpr size_t kOpenPasses = 16;  // Bounds the search, for an evaluation set of any size.
  std::vector<std::vector<int64_t>> passes;
  std::vector<int64_t> room;
  const std::vector<int> owners = ranks_of(samples, ranks);
  for (int64_t index = 0; index < std::ssize(samples); ++index) {
    if (owners[index] != rank) continue;
    const int64_t length = samples[index].length();
    if (length > capacity) fail("a sample of {} tokens does not fit in a pass of {}", length, capacity);
    size_t pass = room.size() - std::min(room.size(), kOpenPasses);
    while (pass < room.size() && room[pass] < length) ++pass;
    if (pass == room.size()) {
      passes.emplace_back();
      room.push_back(capacity);
    }
    passes[pass].push_back(index);
    room[pass] -= length;
  }
  return passes;
}

int32_t target_at(const Sample& sample, int64_t position, bool scores_prompt) {
  const int32_t label = sample.target_of(position);
  const bool is_prompt = label == kMaskedLabel && position + 1 < sample.chosen_length();
  return scores_prompt && is_prompt ? sample.input_ids[position + 1] : label;
}

PassInput upload_pass(Device& device, const Decoder& decoder, std::span<const Sample> samples,
                      std::span<const int64_t> indices, const PassOptions& options) {
  int64_t tokens = 0;
  for (const int64_t index : indices) tokens += samples[index].length();

  // Each vector is a row of one matrix, so that one copy carries them all.
  enum Row : uint8_t { Tokens, Positions, TokenKeys, Offsets, Rows, RowOfToken, Ids, Weights, RowCount };
  const Tensor matrix = device.arena().push(DType::I32, RowCount, tokens + 1);
  std::vector<int32_t> host(RowCount * matrix.stride);
  const auto at = [&](Row row, int64_t column) -> int32_t& { return host[row * matrix.stride + column]; };

  const auto first_position = [longest = decoder.longest_short_sample()](int64_t length) {
    return static_cast<int32_t>(length > longest ? longest : 0);
  };

  std::vector<int64_t> target_counts;
  int32_t token = 0;
  int32_t targets = 0;
  int64_t sample_count = 0;
  int64_t longest_sample = 0;
  for (const int64_t index : indices) {
    const Sample& sample = samples[index];
    const int32_t earlier_targets = targets;
    const uint64_t sample_key = random_bits(options.dropout_key, index);
    const auto second = static_cast<int32_t>(sample.chosen_length());  // Where a pair's other sequence starts.
    longest_sample = std::max<int64_t>({longest_sample, second, sample.length() - second});
    for (int32_t position = 0; position < sample.length(); ++position, ++token) {
      if (position == second && position > 0) at(Offsets, ++sample_count) = token;
      at(Tokens, token) = sample.input_ids[position];
      at(Positions, token) = position < second ? first_position(second) + position
                                               : first_position(sample.length() - second) + position - second;
      at(TokenKeys, token) = static_cast<int32_t>(random_bits(sample_key, position));
      const int32_t label = target_at(sample, position, options.scores_prompts);
      const bool predicts = label != kMaskedLabel;
      at(RowOfToken, token) = predicts ? targets : -1;
      if (!predicts) continue;
      at(Rows, targets) = token;
      at(Ids, targets) = label;
      at(Weights, targets++) = std::bit_cast<int32_t>(options.target_weight);
    }
    at(Offsets, ++sample_count) = token;
    target_counts.push_back(targets - earlier_targets);
  }
  device.backend().upload(host.data(), {matrix.data, DType::I32, 1, std::ssize(host), std::ssize(host)});

  const auto view = [&](Row row, int64_t count) { return matrix.slice_rows(row, 1).slice_columns(0, count); };
  PassInput input{
      .batch = {.tokens = view(Tokens, tokens),
                .positions = view(Positions, tokens),
                .offsets = view(Offsets, sample_count + 1),
                .longest_sample = longest_sample},
      .targets = {.rows = view(Rows, targets), .row_of_token = view(RowOfToken, tokens), .ids = view(Ids, targets)},
      .target_counts = std::move(target_counts)};
  if (options.trains) {
    input.batch.token_keys = view(TokenKeys, tokens);
    input.targets.weights = view(Weights, targets);
    input.targets.weights.dtype = DType::F32;
  }
  return input;
}

}  // namespace burnish
