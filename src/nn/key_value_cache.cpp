#include "nn/key_value_cache.h"

namespace burnish {

void KeyValueCache::add_state(const StateContext& context) const {
  if (is_own_)
    context.state.caches[site_] = context.arena.push(context.dtype, context.pages, 2 * op::kPageTokens * width_);
}

void KeyValueCache::append_in(op::Rope& rope, const Pass& pass, const Tensor& value) const {
  rope.value = value;
  rope.places = pass.batch.cache_places;
  rope.cache = pass.state->caches.at(site_);
}

void KeyValueCache::attend(const Pass& pass, const op::Attention& attention, bool is_appended) const {
  const Tensor& cache = pass.state->caches.at(site_);
  const Batch& batch = pass.batch;
  if (is_own_ && !is_appended)
    pass.device.run(op::AppendToCache{attention.key, attention.value, batch.cache_places, attention.head_size, cache});
  pass.device.run(op::PagedAttention{.query = attention.query,
                                     .cache = cache,
                                     .table = {batch.offsets, batch.earlier, batch.page_starts, batch.pages},
                                     .head_size = attention.head_size,
                                     .window = attention.window,
                                     .scale = attention.scale,
                                     .sinks = attention.sinks,
                                     .output = attention.output,
                                     .mean_length = batch.mean_length,
                                     .ahead = attention.ahead});
}

}  // namespace burnish
