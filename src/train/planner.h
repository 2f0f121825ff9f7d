#pragma once

#include "nn/spec.h"
#include "ops/backend.h"
#include "train/plan.h"

namespace burnish {

struct Workload {
  int64_t longest_sample = 0;  ///< In training, evaluation or generation.
  int64_t step_tokens = 0;     ///< The most in one step.
  bool trains = true;          ///< False if the run only evaluates or generates.
};

/// The fastest plan whose arena is at most `arena_limit` bytes, found by running the real step on a back end that
/// computes nothing. Throws an InputError if `backend` cannot run this model.
Plan choose_plan(const Backend& backend, const ModelSpec& model, const Workload& workload, int64_t arena_limit);

}  // namespace burnish
