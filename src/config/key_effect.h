// What a key does to a run. A checkpoint records the keys that change the result, and resumes only if they are the
// same.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "config/run_config.h"

namespace burnish {

/// A config, with what a run has made of it.
struct RunFacts {
  const RunConfig& config;
  BatchOptions batch{};
  int64_t total_steps = 0;
  int64_t warmup_steps = 0;
  std::optional<double> learning_rate{};  ///< Nothing until `auto` has chosen.
  bool computes_bf16 = false;
  bool has_masters = true;
  std::string start = "unset";  ///< Of the adapter that the run starts from.
};

struct KeyEffect {
  enum class Kind : uint8_t {
    None,               ///< It may change when a run is resumed.
    Samples,            ///< It shapes the samples, whose hash is recorded.
    Weights,            ///< It picks the base or shapes the adapter, which are recorded as they turn out.
    Recorded,           ///< Its `value` is recorded.
    RecordedIfChanged,  ///< The same, but not at its default, so that checkpoints older than the key still resume.
    Through,            ///< It shows in the value that is recorded under `name`.
  };
  using Value = Json (*)(const RunFacts&);

  Kind kind = Kind::None;
  Value value = nullptr;
  std::string_view name{};  ///< In the record, if that is not the key's own.
  bool is_models = false;   ///< It describes the model rather than a run, so `Model::fit` refuses it.

  constexpr KeyEffect named(std::string_view other) const { return {kind, value, other, is_models}; }
  constexpr KeyEffect of_model() const { return {kind, value, name, true}; }
};

namespace effect {

constexpr KeyEffect kFree{};
constexpr KeyEffect kSamples{KeyEffect::Kind::Samples};
constexpr KeyEffect kWeights = KeyEffect{KeyEffect::Kind::Weights}.of_model();

constexpr KeyEffect recorded(KeyEffect::Value value) { return {KeyEffect::Kind::Recorded, value}; }
constexpr KeyEffect if_changed(KeyEffect::Value value) { return {KeyEffect::Kind::RecordedIfChanged, value}; }
constexpr KeyEffect through(std::string_view name) { return {KeyEffect::Kind::Through, nullptr, name}; }

}  // namespace effect

}  // namespace burnish
