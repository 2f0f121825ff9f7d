#pragma once

#include "execute/plan.h"
#include "nn/spec.h"
#include "ops/backend.h"
#include "train/preference_options.h"

namespace burnish {

struct Workload {
  int64_t longest_sample = 0;       ///< In training, evaluation or generation. Of a pair, one side.
  int64_t step_tokens = 0;          ///< The most in one step, on one rank.
  bool trains = true;               ///< False if the run only evaluates or generates.
  bool eight_bit_state = false;     ///< As in the run's OptimizerOptions.
  double b_rate_ratio = 1;          ///< Likewise.
  double embedding_rate_ratio = 1;  ///< Likewise.
  bool polora = false;              ///< Likewise.
  double noise_alpha = 0;           ///< As in its NoiseOptions.
  PreferenceOptions preference{};
  Sharding sharding{};
  int generators = 0;  ///< That live at once. A second has its adapters off.
  /// Of each. A plan fits if it has room for one text, and takes as much of the rest as it can.
  GenerationDemand demand{};
  int64_t largest_image = 0;  ///< In tokens, of a sample or a prompt; 0 if there are none.
};

struct MemoryLimits {
  int64_t arena = 0;
  /// For offloaded activations, per-layer embeddings, and the optimizer's state if nothing else makes room.
  int64_t host = 0;
};

/// The fastest plan within the limits, found by running the real step on a back end that computes nothing. Throws an
/// InputError if `backend` cannot run this model.
Plan choose_plan(const Backend& backend, const ModelSpec& model, const Workload& workload, const MemoryLimits& limits);

/// `plan`, with as much of the workload's demand for generation as an arena of this size allows. It has room for one
/// text in any case.
Plan with_room_to_generate(const Backend& backend, const ModelSpec& model, const Workload& workload, Plan plan,
                           int64_t arena_limit);

/// `plan`, with the memory that its sizes take.
Plan measure_plan(const Backend& backend, const ModelSpec& model, const Workload& workload, const Plan& plan);

/// Whether the model has a frozen table of per-layer embeddings, and the host has room for it.
bool can_host_table(const ModelSpec& model, const MemoryLimits& limits);

}  // namespace burnish
