#pragma once

#include "nn/context.h"

namespace burnish {

/// The keys and values that generation keeps for one attention branch, or that it reads from an earlier one.
class KeyValueCache {
 public:
  KeyValueCache(int layer, const AttentionSpec& spec)
      : site_{spec.makes_keys() ? layer : spec.keys_from, spec.output},
        width_(spec.key_width()),
        is_own_(spec.makes_keys()) {}

  /// Pages of rotated keys and of values, as op::AppendToCache lays them out.
  void add_state(const StateContext& context) const;

  /// Makes the op keep this pass's keys as it turns them, and with them these values.
  void append_in(op::Rope& rope, const Pass& pass, const Tensor& value) const;

  /// Does what the op would if it also had the earlier passes' keys and values. It keeps this pass's, unless a Rope
  /// has.
  void attend(const Pass& pass, const op::Attention& attention, bool is_appended) const;

 private:
  Site site_;
  int64_t width_;
  bool is_own_;
};

}  // namespace burnish
