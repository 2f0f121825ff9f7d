// op::Route and its backward for one token. `logit(e)` reads the token's logit for an expert.
#pragma once

#include <cmath>

#include "core/inline.h"
#include "ops/expert_ops.h"

namespace burnish {

/// The threads that work on a token share out its experts, and all of them get each result. This is the case of one.
struct OneThread {
  static constexpr int kCount = 1;

  static BURNISH_SHARED int index() { return 0; }
  static BURNISH_SHARED float sum(float value) { return value; }
  static BURNISH_SHARED float largest(float value) { return value; }
};

template <typename Logit, typename Threads = OneThread>
struct TokenRoute {
  const op::Route& op;
  int64_t token;
  Logit logit;

  BURNISH_SHARED int k() const { return static_cast<int>(op.routing.experts.columns); }
  BURNISH_SHARED int32_t* chosen() const { return static_cast<int32_t*>(op.routing.experts.data) + token * k(); }
  BURNISH_SHARED bool is_softmax() const { return op.scoring == op::Scoring::Softmax; }
  BURNISH_SHARED float sigmoid(int e) const { return 1 / (1 + expf(-op.logit_scale * logit(e))); }

  /// What the choice goes by. fminf drops a NaN.
  BURNISH_SHARED float rank(int e) const {
    const auto* bias = static_cast<const float*>(op.choice_bias.data);
    return fminf(bias != nullptr ? sigmoid(e) + bias[e] : logit(e), INFINITY);
  }

  /// These need the choices. A softmax's scores are relative to the best, so that none overflows.
  BURNISH_SHARED float score(int e) const {
    return is_softmax() ? expf(op.logit_scale * (logit(e) - logit(chosen()[0]))) : sigmoid(e);
  }
  BURNISH_SHARED float divisor() const {
    if (!is_softmax() && !op.among_chosen) return 1;
    float total = 0;
    for (int i = Threads::index(); i < (op.among_chosen ? k() : op.logits.columns); i += Threads::kCount)
      total += score(op.among_chosen ? chosen()[i] : i);
    return Threads::sum(total) + op::Route::kLeastSum;
  }
  BURNISH_SHARED float factor(int e) const {
    const auto* scales = static_cast<const float*>(op.expert_scales.data);
    return scales != nullptr ? op.scale * scales[e] : op.scale;
  }

  /// Writes the token's row of `experts`. Every thread does, so that each can then read it.
  BURNISH_SHARED void choose() const {
    float last_rank = INFINITY;
    for (int j = 0, last = -1; j < k(); ++j) {
      int best = -1;
      float best_rank = -INFINITY;
      for (int e = Threads::index(); e < op.logits.columns; e += Threads::kCount) {
        const float own = rank(e);
        const bool is_left = own < last_rank || (own == last_rank && e > last);
        if (!is_left || (best >= 0 && own <= best_rank)) continue;
        best = e;
        best_rank = own;
      }
      last_rank = Threads::largest(best_rank);
      const bool is_tied = best >= 0 && best_rank == last_rank;
      chosen()[j] = last = static_cast<int>(-Threads::largest(is_tied ? static_cast<float>(-best) : -INFINITY));
    }
  }

  /// Writes its row of `weights`.
  BURNISH_SHARED void weigh() const {
    const float total = divisor();
    for (int j = Threads::index(); j < k(); j += Threads::kCount)
      static_cast<float*>(op.routing.weights.data)[token * k() + j] = factor(chosen()[j]) * score(chosen()[j]) / total;
  }

  struct Gradients {
    float logit;
    float expert_scale;
  };

  /// `total` is the divisor.
  BURNISH_SHARED Gradients gradients(const Tensor& d_weights, int expert, float total) const {
    const float* weights = static_cast<const float*>(op.routing.weights.data) + token * k();
    const float* d = static_cast<const float*>(d_weights.data) + token * k();
    bool is_chosen = false;
    float own = 0;
    float through_divisor = 0;
    for (int j = 0; j < k(); ++j) {
      through_divisor += weights[j] * d[j];
      is_chosen = is_chosen || chosen()[j] == expert;
      own = chosen()[j] == expert ? d[j] : own;
    }
    const bool is_in_divisor = op.among_chosen ? is_chosen : is_softmax();
    if (!is_chosen && !is_in_divisor) return {};
    const float share = score(expert) / total;
    const float d_log_score = share * (factor(expert) * own - (is_in_divisor ? through_divisor : 0));
    return {op.logit_scale * d_log_score * (is_softmax() ? 1 : 1 - score(expert)), op.scale * share * own};
  }
};

}  // namespace burnish
