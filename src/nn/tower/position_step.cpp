// Each kind of table adds a few terms to a patch, and a term is one of the table's rows times a weight.
#include <algorithm>
#include <array>
#include <vector>

#include "core/error.h"
#include "nn/tower/step.h"

namespace burnish {
namespace {

using Table = tower::Positions::Table;

struct Term {
  int64_t row = 0;
  float weight = 1;
};

/// The two of `side` places between which number `index` of `count` lies, with the first and the last aligned.
std::array<Term, 2> neighbours(int64_t index, int64_t count, int64_t side) {
  const double place = count > 1 ? static_cast<double>(index * (side - 1)) / static_cast<double>(count - 1) : 0;
  const auto below = static_cast<int64_t>(place);
  const auto share = static_cast<float>(place - static_cast<double>(below));
  return {{{below, 1 - share}, {std::min(below + 1, side - 1), share}}};
}

class PositionStep final : public TowerStep {
 public:
  PositionStep(const StepContext& context, const tower::Positions& spec)
      : spec_(spec),
        table_(context.arena.push(context.model.dtype, spec.side * (is_stretched() ? spec.side : 2), context.inputs)),
        d_table_(context.add_base({.path = spec.path}, Role::Weight, table_)) {}

  Result forward(const ImagePass& image, const Tensor& input) const override {
    Device& device = image.device;
    const int64_t count = is_stretched() ? 4 : 2;
    const Tensor rows = device.arena().push(DType::I32, count, input.rows);
    const Tensor weights = device.arena().push(DType::F32, count, input.rows);
    if (!image.places.empty()) upload(image, rows, weights);
    const Tensor output = image.push(input, input.columns);
    const Arena::Scope scope(device.arena());
    const Tensor term = image.push(input, input.columns);
    for (int64_t i = 0; i < count; ++i) {
      device.run(op::GatherRows{table_, rows.slice_rows(i, 1), 1, i == 0 ? output : term, weights.slice_rows(i, 1)});
      if (i > 0) device.run(op::Add{term, output});
    }
    device.run(op::Add{input, output});
    return {output, [=, this, &image](const Tensor& d_output) {
              if (d_table_) add_gradient(image, rows, weights, d_output);
              return d_output;
            }};
  }

 private:
  bool is_stretched() const { return spec_.table == Table::Stretched; }

  /// `last` is the image's last patch.
  Term term_of(int64_t index, PatchPlace place, PatchPlace last) const {
    if (is_stretched()) {
      const Term y = neighbours(place.row, last.row + 1, spec_.side)[index / 2];
      const Term x = neighbours(place.column, last.column + 1, spec_.side)[index % 2];
      return {y.row * spec_.side + x.row, y.weight * x.weight};
    }
    const int64_t along = index == 0 ? place.column : place.row;
    return {spec_.table == Table::AxisByAxis ? index * spec_.side + along : 2 * along + index};
  }

  void upload(const ImagePass& image, const Tensor& rows, const Tensor& weights) const {
    const PatchPlace last = image.places.back();
    if (const int64_t side = std::max(last.row, last.column) + 1; !is_stretched() && side > spec_.side)
      refuse("an image has {} patches on one side, but the model has positions for {}; crop it", side, spec_.side);
    std::vector<int32_t> host_rows;
    std::vector<float> host_weights;
    for (int64_t index = 0; index < rows.rows; ++index) {
      for (const PatchPlace place : image.places) {
        const Term term = term_of(index, place, last);
        host_rows.push_back(static_cast<int32_t>(term.row));
        host_weights.push_back(term.weight);
      }
    }
    image.device.backend().upload(host_rows.data(), rows);
    image.device.backend().upload(host_weights.data(), weights);
  }

  void add_gradient(const ImagePass& image, const Tensor& rows, const Tensor& weights, const Tensor& d_output) const {
    const Tensor term = image.push(d_output, d_output.columns);
    for (int64_t i = 0; i < rows.rows; ++i) {
      image.device.run(op::GatherRows{d_output, image.counting, 1, term, weights.slice_rows(i, 1)});
      image.device.run(op::ScatterRows{.source = term, .indices = rows.slice_rows(i, 1), .target = d_table_});
    }
  }

  tower::Positions spec_;
  Tensor table_;
  Tensor d_table_;
};

}  // namespace

std::unique_ptr<TowerStep> make_step(const StepContext& context, const tower::Positions& spec) {
  return std::make_unique<PositionStep>(context, spec);
}

}  // namespace burnish
