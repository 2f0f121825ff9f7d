#include "data/step_planner.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>
#include <span>
#include <utility>

#include "core/arithmetic.h"
#include "core/error.h"
#include "core/random.h"

namespace burnish {
namespace {

using Pack = std::vector<int64_t>;

/// Axolotl's limit. It decides the step count when samples are very short.
constexpr size_t kMostSamplesInPack = 200;

/// No run has this many steps, nor any step this many tokens.
constexpr int64_t kHuge = int64_t{1} << 53;

/// A product such as 100 * 0.07 lands just beside the whole number that is meant.
constexpr double kMargin = 1e-12;

int64_t saturating_product(int64_t left, int64_t right) { return left > kHuge / right ? kHuge : left * right; }

int64_t samples_per_step(const BatchOptions& options) {
  return saturating_product(options.micro_batch_size, options.gradient_accumulation_steps);
}

enum class Shuffle : uint64_t { Samples, Packs };

std::vector<int64_t> order_of(int64_t count, const BatchOptions& options, int64_t epoch, Shuffle what) {
  if (options.shuffle) {
    const uint64_t epoch_key = random_bits(random_key(options.seed, RandomUse::EpochOrder), epoch);
    return random_permutation(random_bits(epoch_key, static_cast<uint64_t>(what)), count);
  }
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

/// As transformers does: sorts each run of up to 50 steps' samples, and at most a quarter of all, longest first.
void group_by_length(std::vector<int64_t>& order, const std::vector<int64_t>& lengths, int64_t step_samples) {
  const int64_t run = step_samples * std::clamp<int64_t>(std::ssize(order) / (4 * step_samples), 1, 50);
  for (int64_t first = 0; first < std::ssize(order); first += run) {
    std::ranges::sort(std::span(order).subspan(first, std::min(run, std::ssize(order) - first)), std::greater(),
                      [&](int64_t sample) { return std::pair(lengths[sample], sample); });
  }
}

/// Puts each sample of an epoch into the first pack with room. `room` is a binary tree: a leaf is what its pack can
/// still take, and a node the larger of its children, so that the search takes O(log n).
std::vector<Pack> pack_epoch(const std::vector<int64_t>& lengths, const BatchOptions& options, int64_t epoch) {
  const size_t leaves = std::bit_ceil(lengths.size());
  std::vector<int64_t> room(2 * leaves, saturating_product(options.micro_batch_size, options.sequence_len));
  const auto set_room = [&room](size_t node, int64_t tokens) {
    room[node] = tokens;
    for (node /= 2; node > 0; node /= 2) room[node] = std::max(room[2 * node], room[2 * node + 1]);
  };
  std::vector<Pack> packs;
  for (const int64_t sample : order_of(std::ssize(lengths), options, epoch, Shuffle::Samples)) {
    size_t node = 1;
    while (node < leaves) node = room[2 * node] >= lengths[sample] ? 2 * node : 2 * node + 1;
    if (node - leaves == packs.size()) {
      if (options.packs_in_order && !packs.empty()) set_room(node - 1, 0);
      packs.emplace_back();
    }
    Pack& pack = packs[node - leaves];
    pack.push_back(sample);
    set_room(node, pack.size() == kMostSamplesInPack ? 0 : room[node] - lengths[sample]);
  }
  return packs;
}

/// Halves packs until there are `count`, which is at most the number of samples.
void split_packs(std::vector<Pack>& packs, size_t count) {
  while (packs.size() < count) {
    Pack& fullest = *std::ranges::max_element(packs, {}, &Pack::size);
    Pack half(fullest.begin() + std::ssize(fullest) / 2, fullest.end());
    fullest.resize(fullest.size() - half.size());
    packs.push_back(std::move(half));
  }
}

}  // namespace

int64_t count_packs(const std::vector<int64_t>& lengths, const BatchOptions& options) {
  return std::ssize(pack_epoch(lengths, options, 0));
}

StepPlanner::StepPlanner(std::vector<int64_t> lengths, const BatchOptions& options)
    : lengths_(std::move(lengths)), options_(options) {
  const auto fits = [&](int64_t length) { return length >= 1 && length <= options.sequence_len; };
  if (lengths_.empty() || !std::ranges::all_of(lengths_, fits) || options.micro_batch_size < 1 ||
      options.gradient_accumulation_steps < 1) {
    fail("steps need a positive batch size, and samples of 1 to {} tokens", options.sequence_len);
  }
  if (options.sample_packing) {
    steps_per_epoch_ = std::max<int64_t>(1, count_packs(lengths_, options) / options.gradient_accumulation_steps);
  } else {
    steps_per_epoch_ = ceil_div<int64_t>(std::ssize(lengths_), samples_per_step(options));
  }
}

int64_t StepPlanner::total_steps(double epochs) const {
  const double steps = options_.sample_packing ? std::floor(steps_per_epoch_ * epochs * (1 + kMargin))
                                               : std::ceil(steps_per_epoch_ * epochs * (1 - kMargin));
  return static_cast<int64_t>(std::clamp<double>(steps, 1, kHuge));
}

int64_t StepPlanner::total_steps_of_version_1(double epochs) const {
  if (options_.sample_packing) return total_steps(epochs);
  const double steps = std::ceil(std::ssize(lengths_) * epochs / samples_per_step(options_) * (1 - kMargin));
  return static_cast<int64_t>(std::clamp<double>(steps, 1, kHuge));
}

std::vector<StepSamples> StepPlanner::epoch(int64_t number) const {
  std::vector<StepSamples> steps(steps_per_epoch_);
  if (!options_.sample_packing) {
    std::vector<int64_t> order = order_of(std::ssize(lengths_), options_, number, Shuffle::Samples);
    if (options_.groups_by_length) group_by_length(order, lengths_, samples_per_step(options_));
    int64_t position = 0;
    for (const int64_t sample : order) steps[position++ / samples_per_step(options_)].push_back(sample);
    return steps;
  }
  // Each order packs a little differently, so the packs are shared out evenly over a fixed number of steps. They are
  // shuffled because first fit leaves the longest samples in the last packs.
  std::vector<Pack> packs = pack_epoch(lengths_, options_, number);
  split_packs(packs, steps.size());
  int64_t position = 0;
  for (const int64_t pack : order_of(std::ssize(packs), options_, number, Shuffle::Packs)) {
    StepSamples& step = steps[position++ * steps_per_epoch_ / std::ssize(packs)];
    step.insert(step.end(), packs[pack].begin(), packs[pack].end());
  }
  return steps;
}

}  // namespace burnish
