#include "nn/decoder_spec.h"

#include <algorithm>
#include <numeric>

#include "core/error.h"

namespace burnish {
namespace {

/// The matrices that read a branch's input: one for each of `outputs`, or a single one for them all.
std::vector<Projection> stacked(int layer, const std::vector<Path>& modules, std::vector<int64_t> outputs,
                                int64_t inputs, bool has_bias) {
  if (modules.size() == 1) outputs = {std::reduce(outputs.begin(), outputs.end())};
  std::vector<Projection> projections;
  projections.reserve(modules.size());
  for (size_t i = 0; i < modules.size(); ++i)
    projections.push_back({{layer, modules[i]}, outputs.at(i), inputs, has_bias});
  return projections;
}

std::vector<Projection> projections_of(const DecoderSpec& decoder, int layer) {
  std::vector<Projection> all;
  for (const BlockSpec& block : decoder.layers.at(layer).blocks) {
    const auto some =
        std::visit([&](const auto& spec) { return spec.projections(layer, decoder.width); }, block.branch);
    all.insert(all.end(), some.begin(), some.end());
  }
  return all;
}

}  // namespace

std::vector<Projection> AttentionSpec::projections(int layer, int64_t stream_width) const {
  std::vector<Projection> all = stacked(layer, qkv, {query_width(), key_width(), key_width()}, stream_width, qkv_bias);
  all.push_back({{layer, output}, stream_width, query_width(), output_bias});
  return all;
}

std::vector<Projection> MlpSpec::projections(int layer, int64_t stream_width) const {
  std::vector<Projection> all = stacked(layer, gate_up, {width, width}, stream_width, bias);
  all.push_back({{layer, down}, stream_width, width, bias});
  return all;
}

std::vector<Projection> ExpertsSpec::projections(int layer, int64_t stream_width) const {
  const auto of_each = [&](Path path, int64_t outputs, int64_t inputs) {
    return Projection{{layer, path}, outputs, inputs, bias, false, count, inputs_first};
  };
  return {{.site = {layer, router}, .outputs = count, .inputs = stream_width, .has_bias = bias, .is_router = true},
          of_each(gate_up, 2 * width, stream_width),
          of_each(down, stream_width, width)};
}

void DecoderSpec::fail_on_uneven_layers() { fail("the layers differ in a setting that must be the same in all"); }

bool DecoderSpec::has_post_norms() const {
  return std::ranges::count(all<BlockSpec>(), Path(), &BlockSpec::post_norm) == 0;
}

std::vector<Site> DecoderSpec::projection_sites() const {
  std::vector<Site> sites;
  for (int layer = 0; layer < std::ssize(layers); ++layer) {
    for (const Projection& projection : projections_of(*this, layer)) {
      if (!projection.is_router) sites.push_back(projection.site);
    }
  }
  std::ranges::sort(sites);
  return sites;
}

Projection DecoderSpec::projection_at(Site site) const {
  for (const Projection& projection : projections_of(*this, site.layer)) {
    if (projection.site == site) return projection;
  }
  fail("layer {} has no projection {}", site.layer, site.path.name());
}

}  // namespace burnish
