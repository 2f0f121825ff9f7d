#include <algorithm>

#include <fmt/core.h>

#include "backends/backend_suite.h"

namespace burnish {
namespace {

struct PairShape {
  int32_t rank;
  int32_t inputs;
  int32_t outputs;
};

/// It lacks the values and the gradients.
op::PoLora polora_for(Operands& o, const std::vector<PairShape>& shapes) {
  op::PoLora polora{.gradient_scale = 0.5, .rate = 1, .beta1 = 0.9};
  std::vector<int32_t> table;
  int32_t values = 0;
  int32_t columns = 0;
  for (const auto& [rank, inputs, outputs] : shapes) {
    table.insert(table.end(), {rank, inputs, values, inputs, 1, columns});
    table.insert(table.end(), {rank, outputs, values + rank * inputs, 1, rank, columns + inputs});
    values += rank * (inputs + outputs);
    columns += inputs + outputs;
    polora.largest_rank = std::max<int64_t>(polora.largest_rank, rank);
  }
  polora.pairs = o.integers(table).reshape(std::ssize(shapes), op::PoLora::kPairColumns);
  polora.mean = o.fp32(1, std::vector<float>(values));
  polora.curvature = o.fp32(1, std::vector<float>(columns));
  return polora;
}

TEST_P(BackendSuite, PoLora) {
  // Several tiles with a ragged last one, and ranks whose squares lie in a GPU's shared memory or its workspace.
  std::vector<std::vector<PairShape>> cases = {{{1, 300, 7}, {5, 33, 40}, {16, 150, 64}}, {{33, 130, 110}}};
  if (is_fast()) cases.push_back({{32, 130, 170}, {128, 520, 500}, {8, 64, 64}});
  if (is_fast()) cases.emplace_back(600, PairShape{2, 9, 12});
  for (const std::vector<PairShape>& shapes : cases) {
    expect_matches(fmt::format("{} pairs, from rank {}", shapes.size(), shapes.front().rank), [&](Operands& o) {
      op::PoLora polora = polora_for(o, shapes);
      polora.values = o.random_fp32(1, polora.mean.columns, 0.1F);
      for (int step = 0; step < 2; ++step) {
        polora.gradients = o.random_fp32(1, polora.mean.columns);
        o.run(polora);
      }
    });
  }
}

// B is zero, so A has no gradient and stays. A has orthonormal rows, so B moves by the rate, along the polar factor of
// its gradient: equally far in both directions, though one's gradient is ten times the other's.
TEST_P(BackendSuite, PoLorasFirstStepIsOrthogonal) {
  for_each_type([](Operands& o) {
    op::PoLora polora = polora_for(o, {{2, 2, 3}});
    polora.rate = 0.5;
    polora.values = o.fp32(1, {0, 1, 1, 0, 0, 0, 0, 0, 0, 0});
    polora.gradients = o.fp32(1, {0, 0, 0, 0, 60, 0, 80, 0, 0, -10});
    o.run(polora);
    const std::vector<float> expected = {0, 1, 1, 0, -0.3F, 0, -0.4F, 0, 0, 0.5F};
    const std::vector<float> values = o.read(polora.values);
    for (size_t i = 0; i < expected.size(); ++i) EXPECT_NEAR(values[i], expected[i], 1e-3) << i;
    EXPECT_NEAR(o.read(polora.curvature)[2], 0.01 * 30 * 30 / 2, 1e-2);
  });
}

}  // namespace
}  // namespace burnish
