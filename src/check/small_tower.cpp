#include "check/small_tower.h"

#include <algorithm>
#include <tuple>
#include <vector>

#include "nn/decoder.h"

namespace burnish {
namespace {

/// What decides which kernels a block runs: its steps, and of each projection whether it is adapted, quantised and
/// trained.
using BlockKind = std::pair<std::vector<size_t>, std::vector<std::tuple<bool, bool, bool>>>;

BlockKind kind_of_block(const ModelSpec& model, const tower::Chain& block) {
  BlockKind kind;
  for (const tower::Step& step : block) {
    kind.first.push_back(step.index());
    const auto* linears = std::get_if<tower::Linears>(&step);
    if (linears == nullptr) continue;
    for (const tower::Linears::Part& part : linears->parts) {
      const Site site{.path = part.path};
      kind.second.emplace_back(std::ranges::count(model.adapters, site, &AdapterSpec::site) > 0,
                               model.format_of(site) != nullptr, model.trained.contains({site, Role::Weight}));
    }
  }
  return kind;
}

/// Projections give `width` values, unless attention or a GLU follows and needs others.
void narrow_linears(tower::Linears& linears, tower::Step* next, int64_t width) {
  if (auto* attention = std::get_if<tower::Attention>(next)) {
    const int64_t key_heads = std::min<int64_t>(attention->key_heads, 2);
    for (tower::Linears::Part& part : linears.parts) part.outputs = part.outputs / attention->key_heads * key_heads;
    attention->heads = attention->heads / attention->key_heads * key_heads;
    attention->key_heads = key_heads;
    return;
  }
  const int64_t outputs = std::get_if<tower::Glu>(next) != nullptr ? 2 * width : width;
  for (tower::Linears::Part& part : linears.parts) part.outputs = outputs / std::ssize(linears.parts);
}

void narrow_chain(tower::Chain& chain, int64_t width, int64_t patches_on_a_side) {
  for (size_t i = 0; i < chain.size(); ++i) {
    if (auto* linears = std::get_if<tower::Linears>(&chain[i]))
      narrow_linears(*linears, i + 1 < chain.size() ? &chain[i + 1] : nullptr, width);
    if (auto* matrix = std::get_if<tower::Matrix>(&chain[i])) matrix->outputs = width;
    if (auto* positions = std::get_if<tower::Positions>(&chain[i])) positions->side = patches_on_a_side;
  }
}

/// Without RoPE, the keys' bias changes no softmax. Its gradient is then mere rounding, on which no two sums agree.
void freeze_key_bias(ModelSpec& model, const tower::Chain& block) {
  for (const tower::Step& step : block) {
    const auto* linears = std::get_if<tower::Linears>(&step);
    if (linears != nullptr && linears->parts.size() == 3)
      model.trained.erase({{.path = linears->parts[1].path}, Role::Bias});
  }
}

void forget_absent_modules(ModelSpec& model) {
  const std::set<ParameterId> present = own_parameters(model.decoder);
  const auto is_absent = [&](const auto& spec) {
    return spec.site.is_of_tower() && !present.contains({spec.site, Role::Weight});
  };
  std::erase_if(model.adapters, is_absent);
  std::erase_if(model.quantized, is_absent);
  std::erase_if(model.trained, [&](const ParameterId& id) { return id.first.is_of_tower() && !present.contains(id); });
}

}  // namespace

void shrink_tower(ModelSpec& model, int64_t longest_side) {
  TowerSpec& tower = model.decoder.tower.value();
  std::set<BlockKind> kinds;
  std::vector<tower::Chain> blocks;
  for (const tower::Chain& block : tower.blocks) {
    if (kinds.insert(kind_of_block(model, block)).second) blocks.push_back(block);
  }
  tower.blocks = blocks;
  tower.taps.resize(std::min<size_t>(tower.taps.size(), 1));
  tower.patches.merged = std::min<int64_t>(tower.patches.merged, 2);
  tower.stand_in = 0;

  const auto narrow = [&](tower::Chain& chain) {
    narrow_chain(chain, model.decoder.width, longest_side * tower.patches.merged);
  };
  narrow(tower.stem);
  for (tower::Chain& block : tower.blocks) {
    narrow(block);
    freeze_key_bias(model, block);
  }
  narrow(tower.projector);
  for (TowerSpec::Tap& tap : tower.taps) {
    tap.block = 0;
    narrow(tap.projector);
  }
  forget_absent_modules(model);
}

ModelSpec with_tiny_tower(ModelSpec model) {
  constexpr int64_t kHeads = 2;
  constexpr int64_t kHeadSize = 72;
  const int64_t width = model.decoder.width;
  const auto norm = [](std::string_view name) {
    return tower::Norm{Path::of_tower(name, Path::Kind::PlainNorm), true, 1e-6F};
  };
  const auto linear = [](std::string_view name, int64_t outputs) {
    return tower::Linears{{{Path::of_tower(name), outputs}}, true};
  };
  const auto buffer = [](std::string_view name) { return Path::of_tower(name, Path::Kind::Buffer); };
  tower::Linears clamped = linear("down", width);
  clamped.parts.front().bounds = {buffer("down.input_min"), buffer("down.input_max"), buffer("down.output_min"),
                                  buffer("down.output_max")};

  TowerSpec& tower = model.decoder.tower.emplace();
  tower.patches = {.side = 2, .merged = 2};
  tower.stem = {tower::Matrix{Path::of_tower("patches"), width, true},
                tower::Positions{.path = Path::of_tower("positions"), .side = 8}};
  tower.blocks = {{norm("attention_norm"), linear("qkv", 3 * kHeads * kHeadSize),
                   tower::Attention{.heads = kHeads, .key_heads = kHeads, .head_size = kHeadSize, .scale = 0.125F},
                   linear("output", width)},
                  {norm("mlp_norm"), linear("up", width), tower::Gelu{}, clamped}};
  tower.projector = {tower::Pool{}, tower::Standardize{2, buffer("shifts"), buffer("factors")},
                     tower::Gelu{.is_exact = true}, linear("projection", width)};
  tower.two_way = TowerSpec::TwoWay::AllLayers;
  if (model.adapters.empty()) return model;

  AdapterSpec adapter = model.adapters.front();
  for (const Projection& projection : tower.projections()) {
    adapter.site = projection.site;
    model.adapters.push_back(adapter);
  }
  return model;
}

}  // namespace burnish
