// The settings of the losses on preferences. docs/preference.md has the formulas.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/sample.h"

namespace burnish {

/// IPO is DPO with another term, and GDPO is GRPO with other advantages. Of the settings here, GRPO has only beta.
enum class Method : uint8_t { Supervised, Dpo, Simpo, Orpo, Kto, Grpo };

/// One of the losses that DPO can add up. They are TRL's `loss_type`s.
struct DpoTerm {
  enum class Kind : uint8_t {
    Sigmoid,
    SigmoidNorm,
    Hinge,
    Ipo,
    Robust,
    ExoPair,
    NcaPair,
    BcoPair,
    SppoHard,
    ApoZero,
    ApoDown,
    Discopop
  };

  Kind kind = Kind::Sigmoid;
  double weight = 1;
};

struct PreferenceOptions {
  Method method = Method::Supervised;
  double beta = 0.1;
  std::vector<DpoTerm> terms{};
  double label_smoothing = 0;
  double simpo_gamma = 0.5;
  double nll_weight = 0;  ///< Of the next-token loss on the chosen sequences.
  double desirable_weight = 1;
  double undesirable_weight = 1;

  bool is_on() const { return method != Method::Supervised; }
  /// Whether the answers are the model's own, rather than the data's.
  bool is_online() const { return method == Method::Grpo; }
  bool has_rated_answers() const { return is_on() && !is_online(); }
  bool has_pairs() const { return has_rated_answers() && method != Method::Kto; }
  bool has_reference() const { return method == Method::Dpo || method == Method::Kto || (is_online() && beta > 0); }
  /// Whether the next-token loss covers the chosen sequence's prompt too.
  bool scores_prompts() const { return method == Method::Orpo; }
};

/// The sums of a sample's log-probabilities, by part.
struct Scores {
  double chosen = 0;
  double rejected = 0;
  double prompt = 0;  ///< Of the chosen sequence, if that is scored.
};

/// What such a loss reads beside the samples.
struct PreferenceInputs {
  /// For KTO: each sample's prompt with another's answer, as a chosen sequence.
  std::span<const Sample> mismatched{};
  /// The reference model's scores of the samples, and of those. If empty, it is the model with its adapters off.
  std::span<const Scores> reference{};
  std::span<const Scores> mismatched_reference{};
};

}  // namespace burnish
