#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/core.h>

#include "backends/backend_suite.h"
#include "backends/reference/reference_backend.h"
#include "check/mismatch.h"

namespace burnish {
namespace {

using Lengths = std::vector<int32_t>;

Tensor offsets_of(Operands& o, const Lengths& lengths) {
  std::vector<int32_t> offsets(lengths.size() + 1);
  std::partial_sum(lengths.begin(), lengths.end(), offsets.begin() + 1);
  return o.integers(offsets);
}

int64_t tokens_of(const Lengths& lengths) { return std::reduce(lengths.begin(), lengths.end()); }

Tensor nans_like(Operands& o, const Tensor& matrix) { return matrix ? o.nans(matrix.rows, matrix.columns) : Tensor{}; }

struct ConvolveCase {
  int64_t channels;
  int64_t taps;
  bool gated;
  Lengths lengths;
  bool trained = true;

  std::string name() const { return fmt::format("{} channels, {} taps, {} samples", channels, taps, lengths.size()); }

  op::Convolve forward(Operands& o) const {
    const Tensor row = o.random(tokens_of(lengths), 3 * channels);
    return {.input = row.slice_columns(2 * channels, channels),
            .input_gate = gated ? row.slice_columns(0, channels) : Tensor{},
            .output_gate = gated ? row.slice_columns(channels, channels) : Tensor{},
            .weight = o.random_fp32(channels, taps, 0.7F),
            .offsets = offsets_of(o, lengths),
            .output = o.nans(row.rows, channels)};
  }

  op::ConvolveBackward both(Operands& o) const {
    const op::Convolve op = forward(o);
    return {op,
            o.random(op.input.rows, channels),
            nans_like(o, op.input),
            nans_like(o, op.input_gate),
            nans_like(o, op.output_gate),
            trained ? o.random_fp32(channels, taps) : Tensor{}};
  }
};

struct DeltaCase {
  int64_t key_size;
  int64_t value_size;
  int64_t key_heads;
  int64_t value_heads;
  Lengths lengths;
  bool trained = true;
  float least_rate = 0.01F;  ///< The heads' rates go from this to 16.
  float key_offset = 0;      ///< It makes the keys alike, so that each token undoes much of what the last ones wrote.

  std::string name() const {
    return fmt::format("{} x {}, {} and {} heads, {} samples", key_size, value_size, key_heads, value_heads,
                       lengths.size());
  }

  op::DeltaRule forward(Operands& o) const {
    const int64_t tokens = tokens_of(lengths);
    const int64_t key_width = key_heads * key_size;
    const Tensor row = o.random(tokens, 2 * key_width + value_heads * value_size);
    const Tensor gates = o.random(tokens, 2 * value_heads);
    std::vector<float> keys = o.read(row.slice_columns(key_width, key_width));
    for (float& key : keys) key += key_offset;
    o.write(keys, row.slice_columns(key_width, key_width));
    std::vector<float> log_rates(value_heads);
    for (int64_t head = 0; head < value_heads; ++head)
      log_rates[head] = std::lerp(std::log(least_rate), std::log(16.0F), static_cast<float>(head % 4) / 3);
    return {.query = row.slice_columns(0, key_width),
            .key = row.slice_columns(key_width, key_width),
            .value = row.slice_columns(2 * key_width, value_heads * value_size),
            .decay = gates.slice_columns(value_heads, value_heads),
            .strength = gates.slice_columns(0, value_heads),
            .log_rates = o.fp32(1, log_rates),
            .decay_bias = o.random_fp32(1, value_heads, 0.5F),
            .offsets = offsets_of(o, lengths),
            .key_size = key_size,
            .output = o.nans(tokens, value_heads * value_size)};
  }

  op::DeltaRuleBackward both(Operands& o) const {
    const op::DeltaRule op = forward(o);
    const auto total = [&] { return trained ? o.random_fp32(1, value_heads, 0.01F) : Tensor{}; };
    return {op,
            o.random(op.value.rows, op.value.columns),
            nans_like(o, op.query),
            nans_like(o, op.key),
            nans_like(o, op.value),
            nans_like(o, op.decay),
            nans_like(o, op.strength),
            total(),
            total()};
  }
};

struct HeadNormCase {
  int64_t head_size;
  int64_t heads;
  int64_t tokens;
  bool has_gain;
  bool has_gate;

  op::HeadNormBackward both(Operands& o) const {
    const Tensor input = o.random(tokens, heads * head_size, 3);
    const Tensor gate = has_gate ? o.random(tokens, input.columns, 2) : Tensor{};
    const Tensor gain = has_gain ? o.random_fp32(1, head_size) : Tensor{};
    return {{input, head_size, 0.01F, gain, gate, nans_like(o, input)},
            o.random(tokens, input.columns),
            nans_like(o, input),
            nans_like(o, gate)};
  }
};

template <typename Backward>
void run_both(Operands& o, const Backward& op) {
  o.run(op.forward);
  o.run(op);
}

/// The matrices with a row for each token that the op reads, and then its output.
std::vector<Tensor*> token_matrices(op::Convolve& op) {
  return {&op.input, &op.input_gate, &op.output_gate, &op.output};
}
std::vector<Tensor*> token_matrices(op::DeltaRule& op) {
  return {&op.query, &op.key, &op.value, &op.decay, &op.strength, &op.output};
}

int64_t state_size(const op::Convolve& op) { return (op.taps() - 1) * op.input.columns; }
int64_t state_size(const op::DeltaRule& op) { return op.key_size * op.value.columns; }

/// Token by token the emulator is slow. It takes a long case in one type, and a large one only on matrix cores.
std::vector<DType> affordable_types(const DeltaCase& c, Backend& backend, const std::vector<DType>& types) {
  if (!backend.info().name.starts_with("emulator") || tokens_of(c.lengths) < 16) return types;
  if (c.key_size == 32) return {DType::F32};
  Operands o(backend, DType::BF16);
  return backend.kernel_name(c.forward(o)) == "the plain kernel" ? std::vector<DType>{} : std::vector{DType::BF16};
}

TEST_P(BackendSuite, HeadNorm) {
  std::vector<HeadNormCase> cases = {{128, 3, 5, true, true},
                                     {24, 5, 3, false, true},
                                     {512, 2, 3, false, false},
                                     {320, 1, 2, true, false},
                                     {72, 3, 2, true, false}};
  if (is_fast()) cases.push_back({128, 32, 40, true, true});
  for (const HeadNormCase& c : cases) {
    expect_matches(fmt::format("heads of {}", c.head_size), [&](Operands& o) {
      op::HeadNormBackward op = c.both(o);
      if (c.has_gain) op.d_input = op.d_output;
      run_both(o, op);
    });
  }
}

TEST_P(BackendSuite, Convolve) {
  std::vector<ConvolveCase> cases = {{24, 4, false, {1, 3, 64, 65, 2, 200}},
                                     {40, 3, true, {33, 1, 2, 70}},
                                     {8, 2, false, {34, 1}},
                                     {1032, 4, true, {5, 3}, false},
                                     {8, 3, false, Lengths(40, 1), false}};
  if (is_fast()) cases.push_back({72, 4, false, {700, 1, 8200, 31}});
  for (const ConvolveCase& c : cases) expect_matches(c.name(), [&](Operands& o) { run_both(o, c.both(o)); });
}

TEST_P(BackendSuite, DeltaRule) {
  std::vector<DeltaCase> cases = {{32, 32, 2, 4, {1, 3, 66}},  {32, 32, 1, 4, {70}, true, 8}, {32, 64, 4, 12, {3}},
                                  {128, 96, 4, 4, {2}, false}, {64, 64, 1, 4, {3, 130}},      {128, 128, 4, 4, {17}}};
  if (is_fast()) cases.push_back({64, 32, 2, 4, {1, 3, 64, 65, 300}});
  if (is_fast() && backend().info().computes_bf16) {
    cases.push_back({128, 128, 2, 4, {1, 3, 64, 65, 300}});
    cases.push_back({64, 128, 4, 12, {129, 63, 128}});
    cases.push_back({96, 64, 4, 4, {500, 2}, true, 0.01F, 1});
    cases.push_back({64, 64, 2, 4, {200}, true, 8});
    cases.push_back({64, 64, 2, 4, Lengths(150, 2), false});
  }
  for (DeltaCase c : cases) {
    for (const DType dtype : affordable_types(c, backend(), types())) {
      if (dtype == DType::BF16) c.trained = false;  // The next test judges these sums, whose terms may cancel.
      EXPECT_EQ(compare_with_reference(backend(), dtype, [&](Operands& o) { run_both(o, c.both(o)); }), "")
          << c.name() << " in " << name_of(dtype);
    }
  }
}

// Heads differ in their gradients' size, so each is judged alone; and a sum is judged by the size of its terms.
TEST_P(BackendSuite, EachHeadsDecayGetsItsGradient) {
  const DeltaCase c{128, 64, 2, 4, {is_fast() ? 200 : 70}};
  for (const DType dtype : affordable_types(c, backend(), types())) {
    ReferenceBackend reference;
    Operands o(backend(), dtype);
    Operands expected(reference, dtype);
    const op::DeltaRuleBackward op = c.both(o);
    const op::DeltaRuleBackward right = c.both(expected);
    run_both(o, op);
    run_both(expected, right);
    const double tolerance = dtype == DType::F32 ? 1e-5 : 1e-2;
    for (int head = 0; head < c.value_heads; ++head) {
      SCOPED_TRACE(fmt::format("head {} in {}", head, name_of(dtype)));
      const std::vector<float> terms = expected.read(right.d_decay.slice_columns(head, 1));
      EXPECT_EQ(describe_mismatch(o.read(op.d_decay.slice_columns(head, 1)), terms, 1, tolerance), "");
      const double size = std::sqrt(std::inner_product(terms.begin(), terms.end(), terms.begin(), 0.0));
      for (const auto sums : {&op::DeltaRuleBackward::d_log_rates, &op::DeltaRuleBackward::d_decay_bias})
        EXPECT_NEAR(o.read(op.*sums)[head], expected.read(right.*sums)[head], 5 * tolerance * size);
    }
  }
}

/// The op has two samples. A first pass takes `cut` tokens of the first one, a second all the rest but the last
/// token, and a third that token. They must give what the reference gives in one pass.
template <typename Case>
void expect_passes_to_add_up(Backend& backend, DType dtype, const Case& c, int32_t cut) {
  SCOPED_TRACE(fmt::format("{} in {}", c.name(), name_of(dtype)));
  ReferenceBackend reference;
  Operands expected(reference, dtype);
  const auto at_once = c.forward(expected);
  expected.run(at_once);

  Operands o(backend, dtype);
  const auto whole = c.forward(o);
  const Tensor states = o.nans_fp32(3, state_size(whole));
  int64_t done = 0;
  const auto pass = [&](const Lengths& lengths, const Lengths& slots, const Lengths& earlier) {
    auto part = whole;
    for (Tensor* matrix : token_matrices(part)) {
      if (*matrix) *matrix = matrix->slice_rows(done, tokens_of(lengths));
    }
    part.offsets = offsets_of(o, lengths);
    part.carry = {states, o.integers(slots), o.integers(earlier)};
    o.run(part);
    done += tokens_of(lengths);
  };
  pass({cut}, {2}, {0});
  pass({c.lengths[0] - cut, c.lengths[1] - 1}, {2, 0}, {cut, 0});
  pass({1}, {0}, {c.lengths[1] - 1});
  const double tolerance = dtype == DType::F32 ? 1e-5 : 1e-2;
  EXPECT_EQ(describe_mismatch(o.read(whole.output), expected.read(at_once.output), whole.output.columns, tolerance),
            "");
  EXPECT_TRUE(std::ranges::all_of(o.read(states.slice_rows(1, 1)), [](float value) { return std::isnan(value); }));
}

TEST_P(BackendSuite, ACarryJoinsPasses) {
  for (const DType dtype : types()) {
    expect_passes_to_add_up(backend(), dtype, ConvolveCase{24, 4, false, {140, 3}}, 67);
    expect_passes_to_add_up(backend(), dtype, ConvolveCase{24, 4, false, {3, 2}}, 2);
    expect_passes_to_add_up(backend(), dtype, ConvolveCase{16, 3, true, {9, 5}}, 1);
  }
  std::vector<DeltaCase> cases = {{32, 64, 2, 4, {6, 3}}, {64, 64, 2, 4, {20, 2}}};
  if (is_fast()) cases.push_back({128, 128, 2, 4, {300, 131}});
  for (const DeltaCase& c : cases) {
    for (const DType dtype : affordable_types(c, backend(), types()))
      expect_passes_to_add_up(backend(), dtype, c, c.lengths[0] / 2);
  }
}

// Slots are read by number, in any order, and hold the state in the layout that the op states.
TEST_P(BackendSuite, OneTokenOfManySamples) {
  const auto step = [](Operands& o, auto op) {
    op.carry = {o.random_fp32(4, state_size(op)), o.integers({3, 0, 1}), o.integers({7, 0, 1})};
    o.run(op);
  };
  expect_matches("convolution", [&](Operands& o) { step(o, ConvolveCase{16, 4, false, {1, 1, 1}}.forward(o)); });
  expect_matches("delta rule", [&](Operands& o) { step(o, DeltaCase{128, 64, 2, 4, {1, 1, 1}}.forward(o)); });
}

/// The case has three samples. The middle one must come out the same alone as between two that are all NaN.
template <typename Case>
void expect_samples_to_stay_apart(Backend& backend, DType dtype, Case c) {
  c.trained = false;
  Operands o(backend, dtype);
  auto packed = c.both(o);
  const auto middle = [&](const Tensor& matrix) { return matrix.slice_rows(c.lengths[0], c.lengths[1]); };
  std::vector<op::Adapter> none;
  Op alone_op = packed;
  for (Tensor* tensor : tensors_of(alone_op, none)) {
    if (tensor->rows == tokens_of(c.lengths)) *tensor = middle(*tensor);
  }
  auto alone = std::get<decltype(packed)>(alone_op);
  alone.forward.offsets = offsets_of(o, {c.lengths[1]});
  const auto results = [&] {
    std::vector<std::vector<float>> all = {o.read(alone.forward.output)};
    for (const Tensor& result : results_of(alone)) {
      if (result) all.push_back(o.read(result));
    }
    return all;
  };
  run_both(o, alone);
  const auto expected = results();

  std::vector<Tensor*> matrices = token_matrices(packed.forward);
  matrices.push_back(&packed.d_output);
  for (const Tensor* matrix : matrices) {
    if (!*matrix) continue;
    const std::vector<float> kept = o.read(middle(*matrix));
    o.write(std::vector(matrix->size(), NAN), *matrix);
    o.write(kept, middle(*matrix));
  }
  run_both(o, packed);
  EXPECT_TRUE(results() == expected) << c.name() << " in " << name_of(dtype);
}

TEST_P(BackendSuite, ChangingOneSampleChangesNoBitOfAnother) {
  for (const DType dtype : types()) {
    expect_samples_to_stay_apart(backend(), dtype, ConvolveCase{16, 4, false, {5, 70, 3}});
    expect_samples_to_stay_apart(backend(), dtype, ConvolveCase{16, 3, true, {31, 2, 3}});
  }
  std::vector<DeltaCase> cases = {{32, 32, 2, 4, {2, 3, 1}}, {64, 64, 1, 4, {3, 12, 1}}};
  if (is_fast()) cases.push_back({128, 128, 2, 4, {70, 150, 65}});
  for (const DeltaCase& c : cases) {
    for (const DType dtype : affordable_types(c, backend(), types())) expect_samples_to_stay_apart(backend(), dtype, c);
  }
}

// All queries and keys are alike, and each token halves the state and then moves it half way to its value.
TEST_P(BackendSuite, DeltaRuleOnOneKeyIsARunningMean) {
  for_each_type([](Operands& o) {
    op::DeltaRule op = DeltaCase{64, 64, 1, 4, {3}}.forward(o);
    for (const auto& [tensor, value] : {std::pair{op.query, 3.0F},
                                        {op.key, 5.0F},
                                        {op.value, 64.0F},
                                        {op.decay, 1.0F},
                                        {op.decay_bias, -1.0F},
                                        {op.log_rates, 0.0F},
                                        {op.strength, 0.0F}})
      o.write(std::vector(tensor.size(), value), tensor);
    o.run(op);
    const std::vector<float> output = o.read(op.output.slice_columns(255, 1));
    EXPECT_NEAR(output[0], 32.0 / 8, 0.02);
    EXPECT_NEAR(output[1], 40.0 / 8, 0.02);
    EXPECT_NEAR(output[2], 42.0 / 8, 0.02);
  });
}

TEST_P(BackendSuite, TheLastTapMeetsTheCurrentToken) {
  for_each_type([](Operands& o) {
    const op::Convolve op = ConvolveCase{8, 3, true, {4, 1}}.forward(o);
    for (const auto& [tensor, value] : {std::pair{op.input, 1.0F}, {op.input_gate, 2.0F}, {op.output_gate, 3.0F}})
      o.write(std::vector(tensor.size(), value), tensor);
    o.write({4, 2, 1}, op.weight.slice_rows(0, 1));
    o.run(op);
    EXPECT_EQ(o.read(op.output.slice_columns(0, 1)), (std::vector<float>{6, 18, 42, 42, 6}));
  });
}

class ReferenceGradients : public testing::Test {
 protected:
  struct Input {
    Tensor values;
    Tensor gradient;
  };

  /// Moves each input a little in a random direction. The loss, sum(output * d_output), must follow its gradient.
  template <typename Backward>
  void expect_slopes(const Backward& op, const std::vector<Input>& inputs) {
    for (const Input& input : inputs) o.write(std::vector<float>(input.gradient.size()), input.gradient);
    run_both(o, op);
    const auto dot = [&](const Tensor& left, const Tensor& right) {
      const std::vector<float> values = o.read(left);
      return std::inner_product(values.begin(), values.end(), o.read(right).begin(), 0.0);
    };
    for (const Input& input : inputs) {
      const Tensor direction = o.random(input.values.rows, input.values.columns);
      const std::vector<float> start = o.read(input.values);
      const auto loss_at = [&](float distance) {
        std::vector<float> moved = o.read(direction);
        for (size_t i = 0; i < moved.size(); ++i) moved[i] = start[i] + distance * moved[i];
        o.write(moved, input.values);
        o.run(op.forward);
        return dot(op.forward.output, op.d_output);
      };
      constexpr float kStep = 3e-3F;
      const double slope = (loss_at(kStep) - loss_at(-kStep)) / (2 * kStep);
      EXPECT_NEAR(dot(input.gradient, direction), slope, 2e-3 * std::sqrt(dot(input.gradient, input.gradient)))
          << "input " << &input - inputs.data();
      o.write(start, input.values);
    }
  }

  ReferenceBackend backend;
  Operands o{backend, DType::F32};
};

TEST_F(ReferenceGradients, OfTheConvolution) {
  const op::ConvolveBackward plain = ConvolveCase{5, 4, false, {2, 9}}.both(o);
  expect_slopes(plain, {{plain.forward.input, plain.d_input}, {plain.forward.weight, plain.d_weight}});
  const op::ConvolveBackward gated = ConvolveCase{5, 3, true, {9, 2}}.both(o);
  expect_slopes(gated, {{gated.forward.input, gated.d_input},
                        {gated.forward.input_gate, gated.d_input_gate},
                        {gated.forward.output_gate, gated.d_output_gate},
                        {gated.forward.weight, gated.d_weight}});
}

TEST_F(ReferenceGradients, OfTheDeltaRule) {
  const op::DeltaRuleBackward op = DeltaCase{5, 3, 2, 4, {9, 1, 4}}.both(o);
  const op::DeltaRule& forward = op.forward;
  expect_slopes(op, {{forward.query, op.d_query},
                     {forward.key, op.d_key},
                     {forward.value, op.d_value},
                     {forward.decay, op.d_decay},
                     {forward.strength, op.d_strength},
                     {forward.log_rates, op.d_log_rates},
                     {forward.decay_bias, op.d_decay_bias}});
}

TEST_F(ReferenceGradients, OfTheHeadNorm) {
  const op::HeadNormBackward op = HeadNormCase{5, 3, 4, true, true}.both(o);
  expect_slopes(op, {{op.forward.input, op.d_input}, {op.forward.gate, op.d_gate}});
}

}  // namespace
}  // namespace burnish
