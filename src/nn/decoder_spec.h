// A decoder as plain data. Model families differ only in these values.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <variant>
#include <vector>

#include "nn/branch_specs.h"
#include "nn/tower_spec.h"

namespace burnish {

enum class RopeKind : uint8_t { Plain, Linear, Llama3, Yarn, LongRope, Proportional };

/// How a RoPE's frequencies were made. Only files for other runtimes need this.
struct RopeOrigin {
  RopeKind kind = RopeKind::Plain;
  double theta = 0;
  double factor = 1;           ///< Linear's and YaRN's.
  double original_length = 0;  ///< YaRN's, as are the rest.
  double beta_fast = 32;
  double beta_slow = 1;
  bool truncate = true;

  bool operator==(const RopeOrigin&) const = default;
};

struct RopeSpec {
  std::vector<float> inverse_frequencies;  ///< One for each pair that turns; the angle is position times this.
  float scale = 1;                         ///< Multiplies the cosines and sines.
  std::vector<float> long_frequencies;     ///< If any, they serve the samples that are longer than `longest_short`.
  int64_t longest_short = op::kNoWindow;
  /// Queries are multiplied by 1 + query_growth * ln(1 + floor(position / query_period)). Whole heads must then turn.
  float query_growth = 0;
  int64_t query_period = op::kNoWindow;
  RopeOrigin origin{};

  bool operator==(const RopeSpec&) const = default;
};

/// x += scale * post_norm(branch(norm(x))), where either norm may be absent.
struct BlockSpec {
  Path norm;
  std::variant<AttentionSpec, DeltaNetSpec, ConvolutionSpec, MlpSpec, ExpertsSpec, PerLayerInputSpec> branch;
  Path post_norm;
  float scale = 1;
  Path stream_scale;  ///< Optional: a buffer of one value, by which all of x is then multiplied.

  bool operator==(const BlockSpec&) const = default;
};

struct LayerSpec {
  std::vector<BlockSpec> blocks;

  /// The first branch of this kind, or null.
  template <typename Branch>
  const Branch* find() const {
    for (const BlockSpec& block : blocks) {
      if (const auto* branch = std::get_if<Branch>(&block.branch)) return branch;
    }
    return nullptr;
  }

  bool operator==(const LayerSpec&) const = default;
};

/// Llama's layer: attention or another mixer, and then an MLP or experts, each after a norm.
template <typename Mixer = AttentionSpec, typename Mlp>
LayerSpec pre_norm_layer(const Mixer& mixer, const Mlp& mlp) {
  return {{{.norm = paths::kInputNorm, .branch = mixer}, {.norm = paths::kPostAttentionNorm, .branch = mlp}}};
}

struct DecoderSpec {
  int64_t vocabulary = 0;
  int64_t width = 0;  ///< Of the residual stream.
  float embedding_scale = 1;
  float logit_scale = 1;
  float logit_cap = 0;  ///< As in op::CrossEntropy.
  bool tied_head = false;
  float norm_epsilon = 0;
  float norm_gain_offset = 0;  ///< Added to the stored gains; see `gain_offset_of`.
  std::vector<RopeSpec> ropes;
  std::vector<LayerSpec> layers;
  Path final_norm = paths::kFinalNorm;
  std::optional<TowerSpec> tower{};  ///< Only if images are to be seen. It is never quantised.

  bool operator==(const DecoderSpec&) const = default;

  /// Every branch of this kind, or with BlockSpec every block, in order.
  template <typename Branch>
  std::vector<std::reference_wrapper<Branch>> all() {
    return collect<Branch>(layers);
  }
  template <typename Branch>
  std::vector<std::reference_wrapper<const Branch>> all() const {
    return collect<const Branch>(layers);
  }

  /// A setting that all branches of its kind share. It is an error if there are none, or if they differ.
  template <typename Branch, typename Value>
  Value in_every_layer(Value Branch::* setting) const {
    const auto branches = all<Branch>();
    const auto agrees = [&](const Branch& branch) { return branch.*setting == branches.front().get().*setting; };
    if (branches.empty() || !std::ranges::all_of(branches, agrees)) fail_on_uneven_layers();
    return branches.front().get().*setting;
  }

  bool has_experts() const { return !all<ExpertsSpec>().empty(); }
  int64_t block_count() const { return std::ssize(all<BlockSpec>()); }
  float gain_offset_of(Path norm) const { return norm.kind() == Path::Kind::Norm ? norm_gain_offset : 0; }
  /// Of a token's embedding for one layer, and for all of them. They are 0 if the layers take none.
  int64_t per_layer_width() const;
  int64_t per_layer_columns() const { return per_layer_width() * std::ssize(layers); }
  /// Whether every block has one, so that a plan can keep their inputs.
  bool has_post_norms() const;

  /// Those that can take an adapter or be quantised, in the order of their sites. The tower's are not among them.
  std::vector<Site> projection_sites() const;
  /// The site is one of those, a router's or one of the tower's projections.
  Projection projection_at(Site site) const;

 private:
  [[noreturn]] static void fail_on_uneven_layers();

  template <typename Branch>
  static std::vector<std::reference_wrapper<Branch>> collect(auto& from) {
    std::vector<std::reference_wrapper<Branch>> branches;
    for (auto& layer : from) {
      for (auto& block : layer.blocks) {
        if constexpr (std::is_same_v<std::remove_const_t<Branch>, BlockSpec>) {
          branches.emplace_back(block);
        } else if (auto* branch = std::get_if<std::remove_const_t<Branch>>(&block.branch)) {
          branches.emplace_back(*branch);
        }
      }
    }
    return branches;
  }
};

}  // namespace burnish
