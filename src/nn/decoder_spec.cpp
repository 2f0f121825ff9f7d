#include "nn/decoder_spec.h"

#include <algorithm>

#include "core/error.h"

namespace burnish {
namespace {

std::vector<Projection> projections_of(const DecoderSpec& decoder, int layer) {
  std::vector<Projection> all;
  if (layer == kNoLayer) {
    if (const int64_t columns = decoder.per_layer_columns(); columns > 0)
      all.push_back({{.path = paths::kPerLayerProjection}, columns, decoder.width});
    return all;
  }
  for (const BlockSpec& block : decoder.layers.at(layer).blocks) {
    const auto some =
        std::visit([&](const auto& spec) { return spec.projections(layer, decoder.width); }, block.branch);
    all.insert(all.end(), some.begin(), some.end());
  }
  return all;
}

}  // namespace

void DecoderSpec::fail_on_uneven_layers() { fail("the layers differ in a setting that must be the same in all"); }

int64_t DecoderSpec::per_layer_width() const {
  const PerLayerInputSpec* input = layers.empty() ? nullptr : layers.front().find<PerLayerInputSpec>();
  return input != nullptr ? input->width : 0;
}

bool DecoderSpec::has_post_norms() const {
  return std::ranges::count(all<BlockSpec>(), Path(), &BlockSpec::post_norm) == 0;
}

std::vector<Site> DecoderSpec::projection_sites() const {
  std::vector<Site> sites;
  for (int layer = kNoLayer; layer < std::ssize(layers); ++layer) {
    for (const Projection& projection : projections_of(*this, layer)) {
      if (!projection.is_router) sites.push_back(projection.site);
    }
  }
  std::ranges::sort(sites);
  return sites;
}

Projection DecoderSpec::projection_at(Site site) const {
  for (const Projection& projection :
       tower&& site.is_of_tower() ? tower->projections() : projections_of(*this, site.layer)) {
    if (projection.site == site) return projection;
  }
  fail("layer {} has no projection {}", site.layer, site.path.name());
}

}  // namespace burnish
