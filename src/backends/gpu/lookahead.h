// Which keys a query sees. Positions count from the start of the sample.
#pragma once

#include "backends/gpu/spans.h"

namespace burnish::gpu {

/// In causal attention.
BURNISH_DEVICE bool sees(int query, int key, int window) {
  return static_cast<unsigned>(query - key) < static_cast<unsigned>(window);
}

/// One sample's part of an op's `ahead`. The last key that a query sees never falls from one query to the next, so the
/// corners of a rectangle of scores tell whether any or all of it is in view.
struct Lookahead {
  const int32_t* counts = nullptr;  ///< Null in causal attention.
  int length = 0;

  /// Without `MayLookAhead`, all that follows is settled by the compiler, and costs a causal kernel nothing.
  template <bool MayLookAhead = true>
  static BURNISH_DEVICE Lookahead of(const Tensor& ahead, const Span& span) {
    if (!MayLookAhead || ahead.data == nullptr) return {};
    return {at<int32_t>(ahead, 0, span.sample_start), span.length};
  }

  /// How many later keys the query sees. Past the sample's end, none.
  BURNISH_DEVICE int ahead(int query) const { return counts != nullptr && query < length ? counts[query] : 0; }

  /// How many earlier queries see the key: those before it in its image.
  BURNISH_DEVICE int behind(int key) const {
    if (key == 0 || ahead(key - 1) == 0) return 0;
    int first = 0;
    for (int seeing = key - 1; first < seeing;) {
      const int middle = (first + seeing) / 2;
      if (middle + counts[middle] >= key) {
        seeing = middle;
      } else {
        first = middle + 1;
      }
    }
    return key - first;
  }

  BURNISH_DEVICE bool sees(int query, int key, int window) const {
    return gpu::sees(query + ahead(query), key, window + ahead(query));
  }
};

/// Calls action<whether the op looks ahead>().
template <typename Action>
void with_lookahead(const Tensor& ahead, Action action) {
  if (ahead) return action.template operator()<true>();
  action.template operator()<false>();
}

}  // namespace burnish::gpu
