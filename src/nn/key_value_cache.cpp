#include "nn/key_value_cache.h"

namespace burnish {

void KeyValueCache::add_state(const StateContext& context) const {
  if (is_own_) context.state.tensors[site_] = context.arena.push(context.dtype, context.longest_sample, 2 * width_);
}

void KeyValueCache::attend(const Pass& pass, const op::Attention& attention) const {
  const int64_t earlier = pass.state->tokens;
  const int64_t added = attention.query.rows;
  const Tensor rows = pass.state->tensors.at(site_).slice_rows(0, earlier + added);
  const op::CachedAttention cached{.query = attention.query,
                                   .key = rows.slice_columns(0, width_),
                                   .value = rows.slice_columns(width_, width_),
                                   .head_size = attention.head_size,
                                   .window = attention.window,
                                   .scale = attention.scale,
                                   .output = attention.output,
                                   .sinks = attention.sinks};
  if (is_own_) {
    pass.device.run(op::Copy{attention.key, cached.key.slice_rows(earlier, added)});
    pass.device.run(op::Copy{attention.value, cached.value.slice_rows(earlier, added)});
  }
  pass.device.run(earlier == 0 ? Op(attention) : Op(cached));  // The first is far faster for a long prompt.
}

}  // namespace burnish
