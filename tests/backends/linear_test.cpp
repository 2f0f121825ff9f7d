#include <cmath>

#include <fmt/core.h>

#include "backends/backend_suite.h"

namespace burnish {
namespace {

struct Projection {
  int64_t outputs;
  int64_t rank;  ///< 0 for no adapter.
};

struct LinearCase {
  int64_t tokens;
  int64_t inputs;
  std::vector<Projection> projections;
  float dropout = 0;
  bool bias = false;
  bool one_scale = false;
  bool adjacent = true;      ///< Whether the low-rank matrices lie beside the others, as nn::Linear lays them.
  int64_t misalignment = 0;  ///< By how many values an earlier adapter has shifted these.
  bool stages = false;
};

std::span<const op::Adapter> make_adapters(Operands& o, const LinearCase& c) {
  std::vector<op::Adapter> adapters;
  int64_t output = 0;
  int64_t first_rank = 0;
  const auto trained = [&](int64_t rows, int64_t columns, float deviation) {
    const Tensor flat = o.random_fp32(1, c.misalignment + rows * columns, deviation);
    return flat.slice_columns(c.misalignment, rows * columns).reshape(rows, columns);
  };
  for (const auto [outputs, rank] : c.projections) {
    if (rank > 0) {
      adapters.push_back({.a = trained(rank, c.inputs, 1 / std::sqrt(static_cast<float>(c.inputs))),
                          .b = trained(outputs, rank, 0.2F),
                          .d_a = trained(rank, c.inputs, 1),
                          .d_b = trained(outputs, rank, 1),
                          .first_output = output,
                          .first_rank = first_rank,
                          .scale = c.one_scale ? 1.5F : 0.5F + static_cast<float>(adapters.size()),
                          .dropout_key = static_cast<uint32_t>(77 + output)});
      first_rank += adapters.back().padded_rank();
    }
    output += outputs;
  }
  return o.keep(std::move(adapters));
}

void run_linear(Operands& o, const LinearCase& c) {
  const std::span<const op::Adapter> adapters = make_adapters(o, c);
  const int64_t ranks = adapters.empty() ? 0 : adapters.back().first_rank + adapters.back().padded_rank();
  int64_t outputs = 0;
  for (const Projection& projection : c.projections) outputs += projection.outputs;

  const Tensor weights = o.random(outputs + ranks, c.inputs + ranks, 1 / std::sqrt(static_cast<float>(c.inputs)));
  const Tensor input = o.random(c.tokens, c.inputs + ranks);
  const Tensor d_output = o.random(c.tokens, outputs + ranks);
  op::Linear linear{.input = input.slice_columns(0, c.inputs),
                    .weight = weights.slice_rows(0, outputs).slice_columns(0, c.inputs),
                    .bias = c.bias ? o.random(1, outputs) : Tensor{},
                    .dropout = {c.dropout, o.random_integers(c.tokens, 0, 1 << 30)},
                    .output = o.nans(c.tokens, outputs)};
  Tensor d_hidden;
  if (ranks > 0) {
    const auto place = [&](const Tensor& view) { return c.adjacent ? view : o.nans(view.rows, view.columns); };
    linear.low_rank = {adapters, place(weights.slice_rows(outputs, ranks).slice_columns(0, c.inputs)),
                       place(weights.slice_rows(0, outputs).slice_columns(c.inputs, ranks))};
    linear.hidden = place(input.slice_columns(c.inputs, ranks));
    d_hidden = place(d_output.slice_columns(outputs, ranks));
    linear.stages = c.stages;
    if (!c.stages) o.run(op::StageAdapters{linear.low_rank});
    o.run(op::Linear{.input = linear.input,
                     .weight = linear.weight,
                     .low_rank = linear.low_rank,
                     .dropout = linear.dropout,
                     .hidden = o.nans(c.tokens, ranks),
                     .stages = c.stages});
  }
  o.run(linear);
  if (c.stages) {  // Backward cannot count on what forward staged.
    linear.low_rank = {adapters, o.nans(ranks, c.inputs), o.nans(outputs, ranks)};
    o.run(op::LinearBackward{linear, d_output.slice_columns(0, outputs), o.nans(c.tokens, ranks)});
  }
  o.run(op::LinearBackward{linear, d_output.slice_columns(0, outputs), d_hidden, o.nans(c.tokens, c.inputs)});
}

bool takes_adapters(const Backend& backend) {
  BFloat16 value;
  const Tensor any{&value, DType::BF16, 1, 16, 16};
  return backend.unsupported_reason(op::GluBackward{.d_gate = any, .down = {.d_hidden = any}}).empty();
}

TEST_P(BackendSuite, Linear) {
  std::vector<LinearCase> cases = {
      {.tokens = 1, .inputs = 8, .projections = {{8, 1}}},
      {.tokens = 3, .inputs = 64, .projections = {{259, 0}}},
      {.tokens = 33, .inputs = 72, .projections = {{64, 16}, {24, 4}, {24, 8}}, .bias = true},
      {.tokens = 65, .inputs = 264, .projections = {{272, 8}, {40, 0}, {40, 40}}, .dropout = 0.25F},
      {.tokens = 130, .inputs = 64, .projections = {{48, 64}, {48, 64}}, .dropout = 0.1F, .adjacent = false},
      {.tokens = 70, .inputs = 40, .projections = {{32, 0}, {56, 32}}, .bias = true, .adjacent = false},
  };
  cases.push_back({.tokens = 11, .inputs = 1016, .projections = {{24, 0}}});  // Its rows lie 1,024 values apart.
  cases.push_back({.tokens = 140, .inputs = 520, .projections = {{520, 80}}, .dropout = 0.5F});
  cases.push_back({.tokens = 67, .inputs = 264, .projections = {{16, 20}, {8, 0}, {24, 5}}, .one_scale = true});
  if (is_fast()) {
    cases.push_back({.tokens = 2100, .inputs = 576, .projections = {{576, 16}, {192, 16}}, .one_scale = true});
    cases.push_back({.tokens = 1500, .inputs = 576, .projections = {{576, 16}, {192, 16}, {192, 16}}, .bias = true});
    cases.push_back({.tokens = 9001, .inputs = 64, .projections = {{1032, 24}}, .dropout = 0.05F});
    cases.push_back({.tokens = 32769, .inputs = 16, .projections = {{264, 8}}});
  }
  for (const LinearCase& c : cases) {
    expect_matches(fmt::format("{} tokens", c.tokens), [&](Operands& o) { run_linear(o, c); });
  }
}

TEST_P(BackendSuite, LinearsThatStageTheirAdapters) {
  if (!backend().info().computes_bf16) GTEST_SKIP() << "it has no bf16";
  std::vector<LinearCase> cases = {{.tokens = 1, .inputs = 8, .projections = {{8, 8}}},
                                   {.tokens = 19, .inputs = 72, .projections = {{64, 16}, {24, 0}, {40, 24}}},
                                   {.tokens = 5, .inputs = 24, .projections = {{16, 3}}, .dropout = 0.25F}};
  if (is_fast()) {
    cases.push_back({.tokens = 200, .inputs = 2120, .projections = {{136, 16}, {8, 8}, {8, 80}, {72, 16}}});
    cases.push_back({.tokens = 500, .inputs = 64, .projections = {{4104, 32}}, .adjacent = false});
  }
  for (LinearCase& c : cases) {
    c.stages = true;
    EXPECT_EQ(compare_with_reference(backend(), DType::BF16, [&](Operands& o) { run_linear(o, c); }), "")
        << c.tokens << " tokens";
  }
}

TEST_P(BackendSuite, LinearsWithAGlu) {
  if (!backend().info().computes_bf16) GTEST_SKIP() << "it has no bf16";
  struct Shape {
    int64_t tokens, inputs, width, rank, down_rank;
  };
  std::vector<Shape> shapes = {{3, 8, 8, 0, 0}, {20, 72, 24, 4, 0}, {35, 40, 136, 16, 5}};
  if (is_fast()) shapes.insert(shapes.end(), {{300, 328, 264, 40, 32}, {2400, 16, 1160, 8, 16}});
  const bool takes_down = takes_adapters(backend());
  for (const Shape& shape : shapes) {
    const Case run_case = [&](Operands& o) {
      const auto [tokens, inputs, width, rank, down_rank] = shape;
      op::Linear linear{.input = o.random(tokens, inputs),
                        .weight = o.random(2 * width, inputs, 1 / std::sqrt(static_cast<float>(inputs))),
                        .output = o.nans(tokens, 2 * width),
                        .glu = {.activation = rank == 4 ? op::Activation::GeluTanh : op::Activation::Silu,
                                .output = o.nans(tokens, width)}};
      if (rank > 0) {
        const auto adapters = make_adapters(o, {tokens, inputs, {{width, rank}, {width, rank}}});
        const int64_t ranks = 2 * adapters.front().padded_rank();
        linear.low_rank = {adapters, o.nans(ranks, inputs), o.nans(2 * width, ranks)};
        linear.hidden = o.nans(tokens, ranks);
        o.run(op::StageAdapters{linear.low_rank});
      }
      if (down_rank > 0 && takes_down) {
        const op::Adapter down = make_adapters(o, {tokens, width, {{8, down_rank}}}).front();
        linear.glu.down = {down, o.nans(tokens, down.padded_rank())};
      }
      o.run(linear);
    };
    EXPECT_EQ(compare_with_reference(backend(), DType::BF16, run_case), "") << shape.tokens << " tokens";
  }
  if (!backend().info().fuses_neighbours) return;
  const Tensor ragged{this, DType::BF16, 1, 12, 16};
  EXPECT_EQ(backend().unsupported_reason(op::Linear{.glu = {.output = ragged}}),
            backend().unsupported_reason(op::Glu{.gate = ragged}));
}

// A DeltaNet's input has four projections, two of them narrow, and a shared expert's gate has a single output.
TEST_P(BackendSuite, LinearsWithNarrowProjections) {
  std::vector<LinearCase> cases = {
      {.tokens = 9, .inputs = 24, .projections = {{32, 8}, {16, 8}, {4, 8}, {4, 8}}},
      {.tokens = 10, .inputs = 24, .projections = {{32, 6}, {16, 0}, {8, 16}, {8, 16}}, .misalignment = 3},
      {.tokens = 11, .inputs = 264, .projections = {{8, 3}, {8, 3}, {8, 12}, {8, 12}}, .one_scale = true},
      {.tokens = 12, .inputs = 16, .projections = {{8, 3}, {8, 3}, {8, 3}, {264, 40}}},
      {.tokens = 13, .inputs = 40, .projections = {{1, 6}}, .adjacent = false, .misalignment = 2},
  };
  if (is_fast()) {
    cases.push_back({.tokens = 130, .inputs = 64, .projections = {{512, 16}, {256, 16}, {4, 16}, {4, 16}}});
    cases.push_back({.tokens = 17, .inputs = 16, .projections = {{8192, 16}, {4096, 16}, {32, 40}, {32, 40}}});
    cases.push_back({.tokens = 1100, .inputs = 64, .projections = {{1, 16}}, .adjacent = false});
  }
  for (LinearCase& c : cases) {
    for (const float dropout : {0.0F, 0.25F}) {
      c.dropout = dropout;
      expect_matches(fmt::format("{} tokens, dropout {}", c.tokens, dropout), [&](Operands& o) { run_linear(o, c); });
    }
  }
}

struct MlpCase {
  int64_t tokens;
  int64_t width;
  int64_t gate_rank, up_rank, down_rank;
  op::Activation activation = op::Activation::Silu;
  bool encodes = false;
};

/// An MLP's adapters without their weights, where the GLU takes every sum over its own matrices.
void run_mlp(Operands& o, const MlpCase& c) {
  constexpr int64_t kHidden = 24;
  const auto stage = [&](const LinearCase& shape, const Tensor& input) {
    const std::span<const op::Adapter> adapters = make_adapters(o, shape);
    const int64_t ranks = adapters.back().first_rank + adapters.back().padded_rank();
    const int64_t outputs = adapters.back().first_output + adapters.back().outputs();
    const op::Linear linear{.input = input,
                            .low_rank = {adapters, o.nans(ranks, shape.inputs), o.nans(outputs, ranks)},
                            .hidden = o.nans(c.tokens, ranks)};
    o.run(op::StageAdapters{linear.low_rank});
    return op::LinearBackward{linear, o.random(c.tokens, outputs), o.nans(c.tokens, ranks)};
  };
  const auto adapter_of = [](const op::LinearBackward& linear, size_t index) {
    const op::Adapter& adapter = linear.forward.low_rank.adapters[index];
    return op::GluAdapter{adapter, linear.forward.hidden.slice_columns(adapter.first_rank, adapter.padded_rank()),
                          linear.d_hidden.slice_columns(adapter.first_rank, adapter.padded_rank())};
  };
  op::LinearBackward expand =
      stage({c.tokens, kHidden, {{c.width, c.gate_rank}, {c.width, c.up_rank}}}, o.random(c.tokens, kHidden));
  op::LinearBackward contract = stage({c.tokens, c.width, {{kHidden, c.down_rank}}}, o.nans(c.tokens, c.width));
  const auto blank_codes = [&](int64_t columns) {
    if (!c.encodes) return op::ByteRows{};
    return op::ByteRows{o.bytes(std::vector<uint8_t>(c.tokens * columns)).reshape(c.tokens, columns),
                        o.nans_fp32(1, c.tokens)};
  };
  const op::Glu glu{.gate = expand.d_output.slice_columns(0, c.width),
                    .up = expand.d_output.slice_columns(c.width, c.width),
                    .activation = c.activation,
                    .output = contract.forward.input,
                    .encoded = blank_codes(c.width),
                    .down = adapter_of(contract, 0)};
  contract.forward.has_hidden = contract.leaves_d_a = expand.has_d_hidden = true;
  o.run(expand.forward);
  o.run(glu);
  o.run(contract);
  o.run(op::GluBackward{glu, o.random(c.tokens, c.width), glu.gate, glu.up, blank_codes(2 * c.width),
                        adapter_of(expand, 0), adapter_of(expand, 1), glu.down});
  o.run(expand);
}

TEST_P(BackendSuite, GlusWithAdapters) {
  if (!takes_adapters(backend())) GTEST_SKIP() << "its GLU takes no adapters";
  std::vector<MlpCase> cases = {
      {1, 8, 1, 1, 1}, {70, 264, 16, 5, 8}, {3, 4360, 16, 16, 16}, {67, 136, 8, 32, 20, op::Activation::GeluTanh}};
  if (is_fast()) cases.insert(cases.end(), {{3001, 1032, 16, 16, 16}, {1100, 1536, 32, 32, 32}});
  if (is_fast() && backend().unsupported_reason(op::ByteProduct{}).empty()) {
    for (MlpCase c :
         {MlpCase{1, 16, 1, 1, 1}, {1500, 1296, 16, 8, 16}, {37, 21520, 16, 16, 16}, {700, 784, 32, 8, 20}}) {
      c.encodes = true;
      cases.push_back(c);
    }
  }
  for (const MlpCase& c : cases) {
    EXPECT_EQ(compare_with_reference(backend(), DType::BF16, [&](Operands& o) { run_mlp(o, c); }), "")
        << c.tokens << " tokens";
  }
}

struct QuantizedCase {
  int64_t tokens;
  int64_t inputs;
  std::vector<int64_t> outputs;
  int64_t ranks;
  op::Quantization format;
};

void run_quantized(Operands& o, const QuantizedCase& c) {
  op::QuantizedProduct product;
  int64_t outputs = 0;
  for (size_t i = 0; i < c.outputs.size(); ++i) {
    product.weight.at(i) = o.random_codes(c.format, c.outputs[i] * c.inputs);
    product.weight.at(i).output = {.dtype = DType::BF16, .rows = c.outputs[i], .columns = c.inputs};
    outputs += c.outputs[i];
  }
  for (const bool is_forward : {true, false}) {
    const int64_t columns = is_forward ? outputs : c.inputs;
    product.transpose_weight = is_forward;
    product.input = o.random(c.tokens, is_forward ? c.inputs : outputs, 0.1F);
    product.bias = is_forward ? o.random(1, columns) : Tensor{};
    product.accumulate = !is_forward;
    product.output = is_forward ? o.nans(c.tokens, columns) : o.random(c.tokens, columns);
    if (c.ranks > 0) {
      product.thin = {o.random(c.tokens, c.ranks), is_forward ? o.random(columns, c.ranks) : o.random(c.ranks, columns),
                      is_forward};
    }
    o.run(product);
  }
}

TEST_P(BackendSuite, QuantizedProducts) {
  if (!backend().info().computes_bf16) GTEST_SKIP() << "it has no bf16";
  std::vector<QuantizedCase> cases = {{1, 64, {64}, 0, {}}, {19, 128, {128, 64, 64}, 48, {4, 128, false}}};
  if (is_fast()) {
    cases.push_back({200, 1088, {576, 192}, 80, {}});
    cases.push_back({301, 64, {8320}, 16, {}});  // More tiles than a GPU has multiprocessors, in each direction.
    cases.push_back({33, 16576, {64}, 16, {}});
    for (int64_t tokens = 16; tokens <= 240; tokens += 16) cases.push_back({tokens, 64, {64}, 16, {}});
  }
  for (const QuantizedCase& c : cases) {
    EXPECT_EQ(compare_with_reference(backend(), DType::BF16, [&](Operands& o) { run_quantized(o, c); }), "")
        << c.tokens << " tokens";
  }
}

}  // namespace
}  // namespace burnish
