#include "families/tower_settings.h"

#include <cmath>

#include <fmt/core.h>

namespace burnish {
namespace {

constexpr int64_t kMaxPatchSide = 64;
constexpr int64_t kMaxMergedSide = 8;
constexpr int64_t kMaxTableSide = 1 << 16;

}  // namespace

TowerModule TowerModule::operator/(std::string_view child) const {
  return TowerModule(fmt::format("{}.{}", name_, child));
}

Path TowerModule::path(std::string_view child, Path::Kind kind) const {
  return Path::of_tower((*this / child).name_, kind);
}

tower::Norm TowerModule::layer_norm(std::string_view child, float epsilon) const {
  return {.path = path(child, Path::Kind::PlainNorm), .is_layer_norm = true, .epsilon = epsilon};
}

tower::Norm TowerModule::rms_norm(std::string_view child, float epsilon, float gain_offset) const {
  return {.path = path(child, Path::Kind::PlainNorm), .epsilon = epsilon, .gain_offset = gain_offset};
}

tower::Linears TowerModule::linears(std::initializer_list<std::string_view> children, int64_t outputs) const {
  tower::Linears all{.has_bias = true};
  for (const std::string_view child : children) all.parts.push_back({path(child), outputs});
  return all;
}

JsonField vision_config_of(const JsonField& config) {
  JsonField vision = config["vision_config"];
  if (!vision) vision.reject("is missing, so this model cannot see images; use a release that has its vision tower");
  if (is_on(vision["attention_dropout"]))
    vision["attention_dropout"].reject("is on, which Burnish does not support; set it to 0");
  for (const std::string_view key : {"in_channels", "num_channels"}) {
    if (vision[key].integer_or(3) != 3) vision[key].reject("is not 3; use a model that takes red, green and blue");
  }
  return vision;
}

int64_t read_patch_side(const JsonField& field, int64_t by_default) {
  return size_or(field, by_default, kMaxPatchSide);
}

int64_t read_merged_side(const JsonField& field, int64_t by_default) {
  return size_or(field, by_default, kMaxMergedSide);
}

int64_t read_table_side(const JsonField& field, int64_t by_default) {
  return size_or(field, by_default, kMaxTableSide);
}

tower::Attention read_heads_across(const JsonField& heads, int64_t by_default, int64_t width) {
  const int64_t count = read_head_count(heads, by_default);
  if (width % count != 0)
    heads.reject(fmt::format("comes to {}, but must divide the tower's width of {}; correct it", count, width));
  const Json unstated;
  const int64_t size = read_head_size(heads.holding(unstated), width / count);
  return {.heads = count, .key_heads = count, .head_size = size, .scale = static_cast<float>(1 / std::sqrt(size))};
}

void add_axial_rope(const JsonField& vision, tower::Attention::Rope rope, double default_theta,
                    tower::Attention& attention) {
  const JsonField parameters = vision["rope_parameters"];
  if (const std::string kind = parameters["rope_type"].string_or("axial"); kind != "axial" && kind != "default")
    parameters["rope_type"].reject("must be axial in a vision tower; correct it");
  if (attention.head_size % 4 != 0)
    vision.reject(fmt::format("has heads of {}, but two axes need a multiple of 4; correct it", attention.head_size));
  attention.rope = rope;
  attention.theta = positive_or(parameters["rope_theta"], positive_or(vision["rope_theta"], default_theta));
}

tower::Gelu read_gelu(const JsonField& field) {
  const std::string name = field.string_or("gelu_pytorch_tanh");
  if (name != "gelu" && name != "gelu_pytorch_tanh" && name != "gelu_new" && name != "gelu_fast")
    field.reject("is no kind of GELU that Burnish has; use a model with gelu or gelu_pytorch_tanh");
  return {.is_exact = name == "gelu"};
}

}  // namespace burnish
