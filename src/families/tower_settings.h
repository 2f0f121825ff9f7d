// What the readers of vision towers share.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "families/common_settings.h"

namespace burnish {

/// Names the modules below one of a tower's own.
class TowerModule {
 public:
  explicit TowerModule(std::string name) : name_(std::move(name)) {}

  TowerModule operator/(std::string_view child) const;
  TowerModule operator/(int64_t index) const { return *this / std::to_string(index); }

  Path path(std::string_view child, Path::Kind kind = Path::Kind::Matrix) const;
  tower::Norm layer_norm(std::string_view child, float epsilon) const;
  tower::Norm rms_norm(std::string_view child, float epsilon, float gain_offset = 0) const;
  /// Modules with biases, and with `outputs` each.
  tower::Linears linears(std::initializer_list<std::string_view> children, int64_t outputs) const;

 private:
  std::string name_;
};

/// `vision_config`. It is refused if it is missing, or has a setting that no tower here computes.
JsonField vision_config_of(const JsonField& config);

/// Each refuses a size outside its limits.
int64_t read_patch_side(const JsonField& field, int64_t by_default);
int64_t read_merged_side(const JsonField& field, int64_t by_default);
/// Of the rows that a table of positions has for one axis.
int64_t read_table_side(const JsonField& field, int64_t by_default);

/// Heads that together fill `width`, with the usual scale and no RoPE.
tower::Attention read_heads_across(const JsonField& heads, int64_t by_default, int64_t width);

/// Gives the attention a RoPE with two axes.
void add_axial_rope(const JsonField& vision, tower::Attention::Rope rope, double default_theta,
                    tower::Attention& attention);

/// The default is the tanh form.
tower::Gelu read_gelu(const JsonField& field);

}  // namespace burnish
