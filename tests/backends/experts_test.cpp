#include <cmath>

#include <fmt/core.h>

#include "backends/backend_suite.h"

namespace burnish {
namespace {

op::Routing empty_routing(Operands& o, int64_t tokens, int64_t experts, int64_t k) {
  const auto integers = [&](int64_t count) { return o.integers(std::vector<int32_t>(count, -1)); };
  return {integers(tokens * k).reshape(tokens, k), o.nans_fp32(tokens, k), integers(tokens * k).reshape(tokens, k),
          integers(tokens * k), integers(experts + 1)};
}

Tensor offsets_of(Operands& o, const std::vector<int32_t>& counts, int64_t& rows) {
  std::vector<int32_t> offsets = {0};
  for (const int32_t count : counts) offsets.push_back(offsets.back() + count);
  rows = offsets.back();
  return o.integers(offsets);
}

TEST_P(BackendSuite, RoutingAndMixing) {
  struct Sizes {
    int64_t tokens, experts, k;
    bool among_chosen;
  };
  std::vector<Sizes> cases = {{1, 3, 3, true}, {33, 8, 2, false}, {300, 5, 4, true}};
  if (is_fast()) cases.push_back({4099, 128, 8, false});
  for (const auto& [tokens, experts, k, among_chosen] : cases) {
    expect_matches(fmt::format("{} tokens, {} of {}", tokens, k, experts), [&](Operands& o) {
      const int64_t width = tokens == 1 ? 1032 : 24;
      const op::Route route{o.random(tokens, experts), among_chosen, empty_routing(o, tokens, experts, k)};
      o.run(route);
      o.run(op::RouteBackward{route, o.random_fp32(tokens, k), o.nans(tokens, experts)});
      const op::MixRows mix{
          o.random(tokens * k, width), route.routing.rows, route.routing.weights, {}, o.nans(tokens, width)};
      o.run(mix);
      o.run(op::MixRowsBackward{mix, o.random(tokens, width), o.nans_fp32(tokens, k)});
      const Tensor addend = o.random(tokens, width);
      o.run(op::MixRows{o.random(tokens * k, width), mix.rows, {}, addend, addend});
    });
  }
}

TEST_P(BackendSuite, EveryWayToWeighChoices) {
  using enum op::Scoring;
  struct Router {
    int64_t experts, k;
    op::Scoring scoring;
    bool among_chosen, has_bias, has_scales;
  };
  const Router routers[] = {{1, 1, Sigmoid, false, false, false}, {256, 8, Softmax, true, false, false},
                            {40, 3, Softmax, true, false, true},  {70, 2, Softmax, false, false, true},
                            {64, 4, Sigmoid, true, true, false},  {6, 6, Sigmoid, false, true, true}};
  const int64_t tokens = is_fast() ? 300 : 19;
  for (const Router& r : routers) {
    expect_matches(fmt::format("{} of {}", r.k, r.experts), [&](Operands& o) {
      const op::Route route{.logits = o.random(tokens, r.experts, 2),
                            .among_chosen = r.among_chosen,
                            .routing = empty_routing(o, tokens, r.experts, r.k),
                            .scoring = r.scoring,
                            .logit_scale = 0.7F,
                            .scale = 1.8F,
                            .choice_bias = r.has_bias ? o.random_fp32(1, r.experts, 0.3F) : Tensor{},
                            .expert_scales = r.has_scales ? o.random_fp32(1, r.experts) : Tensor{}};
      o.run(route);
      o.run(op::RouteBackward{route, o.random_fp32(tokens, r.k), o.nans(tokens, r.experts),
                              r.has_scales ? o.nans(tokens, r.experts) : Tensor{}});
    });
  }
}

// The sigmoids are 1/4, 1/2 and 3/4. The bias changes the choice, but not the weights.
TEST_P(BackendSuite, ABiasedSigmoidRouterByHand) {
  for_each_type([](Operands& o) {
    const op::Route route{.logits = o.matrix(1, {-1, 0, 1}),
                          .routing = empty_routing(o, 1, 3, 2),
                          .scoring = op::Scoring::Sigmoid,
                          .logit_scale = std::log(3.0F),
                          .scale = 2,
                          .choice_bias = o.fp32(1, {1, 0, 0})};
    o.run(route);
    EXPECT_EQ(o.read(route.routing.experts), (std::vector<float>{0, 2}));
    EXPECT_NEAR(o.read(route.routing.weights)[0], 0.5, 1e-6);
    EXPECT_NEAR(o.read(route.routing.weights)[1], 1.5, 1e-6);
  });
}

TEST_P(BackendSuite, TiesGoToTheFirstExpertAndNanStillChoosesSome) {
  for_each_type([](Operands& o) {
    const op::Route route{o.matrix(3, {1, 5, 5, 5, NAN, NAN, NAN, NAN, 0, -INFINITY, 2, 1}), true,
                          empty_routing(o, 3, 4, 2)};
    o.run(route);
    EXPECT_EQ(o.read(route.routing.experts), (std::vector<float>{1, 2, 0, 1, 2, 3}));
    EXPECT_EQ(o.read(route.routing.offsets), (std::vector<float>{0, 1, 3, 5, 6}));
    EXPECT_EQ(o.read(route.routing.tokens), (std::vector<float>{1, 0, 1, 0, 2, 2}));
    EXPECT_EQ(o.read(route.routing.rows), (std::vector<float>{1, 3, 0, 2, 4, 5}));
    const std::vector<float> weights = o.read(route.routing.weights);
    EXPECT_FLOAT_EQ(weights[0], 0.5F);
    EXPECT_TRUE(std::isnan(weights[2]));
  });
}

struct ProductCase {
  std::vector<int32_t> counts;
  int64_t inputs;
  int64_t outputs;
};

void run_products(Operands& o, const ProductCase& c, bool inputs_first) {
  int64_t rows = 0;
  const int64_t experts = std::ssize(c.counts);
  const int64_t stacked = experts * (inputs_first ? c.inputs : c.outputs);
  const int64_t columns = inputs_first ? c.outputs : c.inputs;
  op::ExpertLinear product{
      .offsets = offsets_of(o, c.counts, rows), .weight = o.random(stacked, columns), .inputs_first = inputs_first};
  product.input = o.random(rows, c.inputs);
  product.output = o.random(rows, c.outputs);
  product.accumulate = true;
  o.run(product);
  product.accumulate = false;
  product.bias = o.random(experts, c.outputs, 4);
  product.scale = 0.5F;
  product.output = o.nans(rows, c.outputs);
  o.run(product);
  if (columns % 32 != 0) return;
  std::vector<uint8_t> exponents(stacked * columns / 32);
  for (size_t i = 0; i < exponents.size(); ++i) exponents[i] = 123 + i * i % 5;
  product.weight = o.random_bytes(stacked * columns / 2).reshape(stacked, columns / 2);
  product.exponents = o.bytes(exponents).reshape(stacked, columns / 32);
  product.bias = {};
  product.output = o.nans(rows, c.outputs);
  o.run(product);
}

TEST_P(BackendSuite, ExpertProducts) {
  std::vector<ProductCase> cases = {
      {{0, 131, 0, 2}, 96, 64}, {{3, 1, 0}, 3, 72}, {{5, 40}, 72, 16}, {{7, 0, 9}, 32, 1}, {{67, 2}, 96, 160}};
  if (is_fast()) {
    cases.push_back({{128, 0, 700, 64, 65, 1, 0}, 416, 544});
    cases.push_back({std::vector<int32_t>(150, 70), 64, 288});  // More tiles than a GPU has multiprocessors.
  }
  for (const ProductCase& c : cases) {
    expect_matches(fmt::format("{} experts of {} x {}", c.counts.size(), c.outputs, c.inputs), [&](Operands& o) {
      run_products(o, c, false);
      run_products(o, c, true);
      int64_t rows = 0;
      const Tensor offsets = offsets_of(o, c.counts, rows);
      o.run(op::ExpertGradient{o.random(rows, c.outputs), o.random(rows, c.inputs), offsets,
                               o.random_fp32(std::ssize(c.counts) * c.outputs, c.inputs)});
    });
  }
}

TEST_P(BackendSuite, EveryMxfp4CodeDecodesExactly) {
  constexpr float kValues[] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6, -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6};
  constexpr int kSide = 64;
  std::vector<uint8_t> codes(kSide * kSide / 2);
  std::vector<uint8_t> exponents(kSide * 2);
  std::vector<float> identity(kSide * kSide);
  std::vector<float> expected;
  for (size_t i = 0; i < codes.size(); ++i) {
    codes[i] = static_cast<uint8_t>(i);
    exponents[i / 16] = 60 + i / 16;
    for (const int code : {codes[i] & 15, codes[i] >> 4})
      expected.push_back(std::ldexp(kValues[code], exponents[i / 16] - 127));
  }
  for (int i = 0; i < kSide; ++i) identity[i * kSide + i] = 1;
  for_each_type([&](Operands& o) {
    const op::ExpertLinear product{.input = o.matrix(kSide, identity),
                                   .offsets = o.integers({0, kSide}),
                                   .weight = o.bytes(codes).reshape(kSide, kSide / 2),
                                   .exponents = o.bytes(exponents).reshape(kSide, 2),
                                   .inputs_first = true,
                                   .output = o.nans(kSide, kSide)};
    o.run(product);
    EXPECT_EQ(o.read(product.output), expected);
  });
}

TEST_P(BackendSuite, ClampedGlu) {
  for (const int64_t rows : {1, 3, 33}) {
    expect_matches(fmt::format("{} rows", rows), [&](Operands& o) {
      const int64_t width = rows == 3 ? 4104 : 88;
      const op::ClampedGlu glu{o.random(rows, 2 * width, rows == 33 ? 60 : 5), o.nans(rows, width)};
      o.run(glu);
      o.run(op::ClampedGluBackward{glu, o.random(rows, width)});
    });
  }
}

}  // namespace
}  // namespace burnish
