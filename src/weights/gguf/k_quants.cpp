// A group's values are rounded to a grid: value = step * code - offset. Grids are judged by their squared error, in
// which large values weigh more, since they decide a product. Each group first gets its best grid, from several that
// span a little more or less than its values, each fitted again by least squares. The largest step and offset then fix
// the block's units, and each group takes the best grid that whole numbers of those units give.
#include "weights/gguf/k_quants.h"

#include <algorithm>
#include <array>
#include <limits>

#include "weights/gguf/block_fields.h"
#include "weights/gguf/ggml_types.h"

namespace burnish::gguf {
namespace {

/// Four floats, as any CPU has them. Sums over these have one order, whatever the compiler does.
using Lanes [[gnu::vector_size(16)]] = float;
constexpr size_t kLanes = 4;

float sum_of(Lanes lanes) { return (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]); }

/// Below this, any block rounds to zeros, and the squares of its values would underflow.
constexpr float kFaintest = 0x1p-30F;

struct Grid {
  float step = 0;
  float offset = 0;
};

struct CodeRange {
  float least = 0;
  float most = 0;
};

/// The weighted sums of code, code² and code * value.
struct CodeSums {
  float codes = 0;
  float squares = 0;
  float products = 0;
};

/// Keeps the candidate of the least error, and of equal ones the first.
template <typename Candidate>
struct Best {
  Candidate candidate{};
  float error = std::numeric_limits<float>::infinity();

  void offer(const Candidate& other, float its_error) {
    if (its_error < error) *this = {other, its_error};
  }
};

template <size_t Size>
class Group {
 public:
  static constexpr size_t kInBlock = kLongBlockValues / Size;

  Group() = default;

  Group(std::span<const float> values, CodeRange range)
      : range_(range), least_(std::ranges::min(values)), most_(std::ranges::max(values)) {
    std::memcpy(values_.data(), values.data(), sizeof values_);
    Lanes squares{};
    for (const Lanes value : values_) squares += value * value;
    const float typical = std::sqrt(sum_of(squares) / Size);
    if (typical < kFaintest) return;
    Lanes total{};
    Lanes weighted{};
    for (size_t i = 0; i < values_.size(); ++i) {
      weights_[i] = 1 + (values_[i] < 0 ? -values_[i] : values_[i]) / typical;
      total += weights_[i];
      weighted += weights_[i] * values_[i];
    }
    total_weight_ = sum_of(total);
    weighted_values_ = sum_of(weighted);
  }

  /// The best with an offset, which cannot be negative.
  Grid best_shifted_grid() const {
    const float least = std::min(least_, 0.F);
    const float width = (most_ - least) / range_.most;
    Best<Grid> best;
    for (const float below : {0.F, 0.25F, 0.5F, -0.25F}) {  // How many steps the values reach past each end.
      for (const float above : {0.F, 0.25F, 0.5F, -0.25F}) {
        const float step = width * range_.most / (range_.most + below + above);
        const CodeSums sums = sums_on({step, -least - below * step});
        const Grid grid = fit_with_offset(sums);
        best.offer(grid, error_of(grid, sums));
      }
    }
    return best.candidate;
  }

  /// The best without an offset. Its step has the sign that gives the extreme value a negative code, of which there is
  /// one more.
  Grid best_centred_grid() const {
    constexpr int kTrials = 16;
    const float extreme = most_ > -least_ ? most_ : least_;
    Best<Grid> best;
    for (int trial = 0; trial < kTrials; ++trial) {
      const float extreme_code = range_.least - 0.5F + 0.3F * static_cast<float>(trial);
      const CodeSums sums = sums_on({.step = extreme / extreme_code});
      const Grid grid = fit_without_offset(sums);
      best.offer(grid, error_of(grid, sums));
    }
    return best.candidate;
  }

  float error_on(Grid grid) const { return error_of(grid, sums_on(grid)); }

  /// Counted from the least.
  void write_codes(Grid grid, uint8_t* codes) const {
    const float inverse = inverse_of(grid.step);
    for (const Lanes value : values_) {
      const Lanes code = nearest_codes((value + grid.offset) * inverse) - range_.least;
      for (size_t lane = 0; lane < kLanes; ++lane) *codes++ = static_cast<uint8_t>(code[lane]);
    }
  }

 private:
  static float inverse_of(float step) { return std::abs(step) > kFaintest ? 1 / step : 0; }

  Lanes nearest_codes(Lanes places) const {
    constexpr float kRounder = 0x1.8p23F;  // A sum with it has no bits left for a fraction.
    const Lanes least = Lanes{} + range_.least;
    const Lanes most = Lanes{} + range_.most;
    places = places > least ? places : least;
    places = places < most ? places : most;
    return (places + kRounder) - kRounder;
  }

  CodeSums sums_on(Grid grid) const {
    const float inverse = inverse_of(grid.step);
    Lanes codes{};
    Lanes squares{};
    Lanes products{};
    for (size_t i = 0; i < values_.size(); ++i) {
      const Lanes code = nearest_codes((values_[i] + grid.offset) * inverse);
      const Lanes weighted = weights_[i] * code;
      codes += weighted;
      squares += weighted * code;
      products += weighted * values_[i];
    }
    return {sum_of(codes), sum_of(squares), sum_of(products)};
  }

  /// The sum of weight * (step * code - offset - value)², less that of weight * value², which no grid changes.
  float error_of(Grid grid, const CodeSums& sums) const {
    const auto [step, offset] = grid;
    return step * (step * sums.squares - 2 * (sums.products + offset * sums.codes)) +
           offset * (offset * total_weight_ + 2 * weighted_values_);
  }

  static Grid fit_without_offset(const CodeSums& sums) {
    return {.step = sums.squares > 0 ? sums.products / sums.squares : 0};
  }

  Grid fit_with_offset(const CodeSums& sums) const {
    if (total_weight_ == 0) return {};
    const float mean_code = sums.codes / total_weight_;
    const float spread = sums.squares - mean_code * sums.codes;  // LongCodes that differ give at least a half.
    const float step = spread > 0.25F ? std::max((sums.products - mean_code * weighted_values_) / spread, 0.F) : 0;
    const float offset = step * mean_code - weighted_values_ / total_weight_;
    return offset >= 0 ? Grid{step, offset} : fit_without_offset(sums);
  }

  std::array<Lanes, Size / kLanes> values_{};
  std::array<Lanes, Size / kLanes> weights_{};
  CodeRange range_;
  float least_ = 0;
  float most_ = 0;
  float total_weight_ = 0;
  float weighted_values_ = 0;
};

/// What the groups' steps, or their offsets, are whole multiples of.
class Unit {
 public:
  /// `extreme` is to be about `its_count` units, and no less, which a half that is rounded down would not reach.
  Unit(float extreme, float its_count, CodeRange counts) : counts_(counts) {
    const float exact = std::clamp(extreme / its_count, -kLargestHalf, kLargestHalf);
    bits_ = to_half(exact);
    if (std::abs(from_half(bits_)) < std::abs(exact)) ++bits_;
    size_ = from_half(bits_);
  }

  uint16_t bits() const { return bits_; }
  float times(int count) const { return size_ * static_cast<float>(count); }

  /// The counts on either side of a length.
  std::array<int, 2> counts_around(float length) const {
    const float below = size_ == 0 ? 0 : std::floor(length / size_);
    const auto count = [&](float exact) { return static_cast<int>(std::clamp(exact, counts_.least, counts_.most)); };
    return {count(below), count(below + 1)};
  }

 private:
  CodeRange counts_;
  uint16_t bits_;
  float size_;
};

using LongCodes = std::array<uint8_t, kLongBlockValues>;

/// Eight steps and eight offsets of 6 bits take 12 bytes. The first four of each fill the low bits of a byte. The
/// others have their low halves in the last four bytes, and their top two bits above the first four.
char* put_six_bit_counts(const std::array<uint8_t, 8>& steps, const std::array<uint8_t, 8>& offsets, char* bytes) {
  for (size_t i = 0; i < 4; ++i) {
    bytes[i] = static_cast<char>(steps[i] | steps[i + 4] >> 4 << 6);
    bytes[i + 4] = static_cast<char>(offsets[i] | offsets[i + 4] >> 4 << 6);
    bytes[i + 8] = static_cast<char>((steps[i + 4] & 15) | (offsets[i + 4] & 15) << 4);
  }
  return bytes + 12;
}

/// Writes the units and the grids of groups of 32, with which q4_k and q5_k both start.
char* put_shifted_grids(std::span<const float> block, float largest_code, LongCodes& codes, char* bytes) {
  constexpr size_t kSize = 32;
  constexpr CodeRange kCounts{0, 63};
  std::array<Group<kSize>, Group<kSize>::kInBlock> groups;
  std::array<Grid, groups.size()> ideal;
  for (size_t i = 0; i < groups.size(); ++i) {
    groups[i] = {block.subspan(i * kSize, kSize), {0, largest_code}};
    ideal[i] = groups[i].best_shifted_grid();
  }
  const Unit step_unit(std::ranges::max(ideal, {}, &Grid::step).step, kCounts.most, kCounts);
  const Unit offset_unit(std::ranges::max(ideal, {}, &Grid::offset).offset, kCounts.most, kCounts);

  std::array<uint8_t, groups.size()> steps{};
  std::array<uint8_t, groups.size()> offsets{};
  for (size_t i = 0; i < groups.size(); ++i) {
    Best<std::array<int, 2>> best;
    for (const int step : step_unit.counts_around(ideal[i].step)) {
      for (const int offset : offset_unit.counts_around(ideal[i].offset))
        best.offer({step, offset}, groups[i].error_on({step_unit.times(step), offset_unit.times(offset)}));
    }
    steps[i] = best.candidate[0];
    offsets[i] = best.candidate[1];
    groups[i].write_codes({step_unit.times(steps[i]), offset_unit.times(offsets[i])}, &codes[i * kSize]);
  }
  return put_six_bit_counts(steps, offsets, put(offset_unit.bits(), put(step_unit.bits(), bytes)));
}

}  // namespace

char* encode_q4_k(std::span<const float> block, char* bytes) {
  LongCodes codes;
  bytes = put_shifted_grids(block, 15, codes, bytes);
  return put_codes(codes, {0, 4}, 32, bytes);
}

char* encode_q5_k(std::span<const float> block, char* bytes) {
  LongCodes codes;
  bytes = put_shifted_grids(block, 31, codes, bytes);
  return put_codes(codes, {0, 4}, 32, put_codes(codes, {4, 1}, 32, bytes));
}

/// Groups of 16 have codes from -32 to 31, and steps of a signed byte. The codes come first, and the unit last.
char* encode_q6_k(std::span<const float> block, char* bytes) {
  constexpr size_t kSize = 16;
  constexpr CodeRange kCounts{-128, 127};
  std::array<Group<kSize>, Group<kSize>::kInBlock> groups;
  std::array<float, groups.size()> ideal{};
  for (size_t i = 0; i < groups.size(); ++i) {
    groups[i] = {block.subspan(i * kSize, kSize), {-32, 31}};
    ideal[i] = groups[i].best_centred_grid().step;
  }
  const Unit unit(std::ranges::max(ideal, {}, [](float step) { return std::abs(step); }), kCounts.least, kCounts);

  LongCodes codes;
  std::array<char, groups.size()> steps{};
  for (size_t i = 0; i < groups.size(); ++i) {
    Best<int> best;
    for (const int step : unit.counts_around(ideal[i])) best.offer(step, groups[i].error_on({unit.times(step)}));
    steps[i] = static_cast<char>(best.candidate);
    groups[i].write_codes({unit.times(best.candidate)}, &codes[i * kSize]);
  }
  bytes = put_codes(codes, {4, 2}, 32, put_codes(codes, {0, 4}, 64, bytes));
  return put(unit.bits(), std::ranges::copy(steps, bytes).out);
}

}  // namespace burnish::gguf
