// op::Route and its backward for one token. `logit(e)` reads the token's logit for an expert.
#pragma once

#include <cmath>

#include "core/inline.h"
#include "ops/expert_ops.h"

namespace burnish {

/// Writes the token's row of `experts` and of `weights`.
template <typename Logit>
BURNISH_SHARED void choose_experts(const op::Route& op, int64_t token, Logit logit) {
  const int count = static_cast<int>(op.logits.columns);
  const int k = static_cast<int>(op.routing.experts.columns);
  int32_t* chosen = static_cast<int32_t*>(op.routing.experts.data) + token * k;
  float* weights = static_cast<float*>(op.routing.weights.data) + token * k;
  float last_rank = INFINITY;
  for (int j = 0, last = -1; j < k; ++j) {
    int best = -1;
    float best_rank = 0;
    for (int e = 0; e < count; ++e) {
      const float rank = fminf(logit(e), INFINITY);  // fminf drops a NaN.
      const bool is_left = rank < last_rank || (rank == last_rank && e > last);
      if (!is_left || (best >= 0 && rank <= best_rank)) continue;
      best = e;
      best_rank = rank;
    }
    chosen[j] = last = best;
    last_rank = best_rank;
  }
  const float largest = logit(chosen[0]);
  float total = 0;
  for (int i = 0; i < (op.among_chosen ? k : count); ++i)
    total += expf(logit(op.among_chosen ? chosen[i] : i) - largest);
  for (int j = 0; j < k; ++j) weights[j] = expf(logit(chosen[j]) - largest) / total;
}

template <typename Logit>
BURNISH_SHARED float router_gradient(const op::RouteBackward& op, int64_t token, int expert, Logit logit) {
  const op::Routing& routing = op.forward.routing;
  const int64_t k = routing.experts.columns;
  const int32_t* chosen = static_cast<const int32_t*>(routing.experts.data) + token * k;
  const float* weights = static_cast<const float*>(routing.weights.data) + token * k;
  const float* d_weights = static_cast<const float*>(op.d_weights.data) + token * k;
  float p = op.forward.among_chosen ? 0 : weights[0] * expf(logit(expert) - logit(chosen[0]));
  float d = 0;
  for (int64_t j = 0; j < k; ++j) {
    d -= weights[j] * d_weights[j];
    if (chosen[j] != expert) continue;
    p = weights[j];
    d += d_weights[j];
  }
  return p * d;
}

}  // namespace burnish
