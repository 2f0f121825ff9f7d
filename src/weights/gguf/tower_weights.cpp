#include "weights/gguf/tower_weights.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "core/error.h"
#include "weights/gguf/rows.h"

namespace burnish::gguf {
namespace {

constexpr std::string_view kTapNames[] = {"norm", "fc1", "fc2"};
constexpr std::string_view kBoundNames[] = {".input_min", ".input_max", ".output_min", ".output_max"};

/// The tensor's values as they lie, whatever shape its file gives them.
Rows rows_of_length(const StoredTensor& stored, int64_t columns) {
  return {.stored = &stored, .count = count_of(stored) / columns, .columns = columns, .start = [columns](int64_t row) {
            return row * columns;
          }};
}

class TowerWriter {
 public:
  TowerWriter(const ProjectorType& type, const TowerSpec& tower, const BaseWeights& weights, int threads, File& file)
      : type_(type), patches_(tower.patches), weights_(weights), threads_(threads), file_(file) {}

  /// The modules of these chains take the names in turn.
  void add(std::span<const tower::Chain> chains, std::string prefix, std::span<const std::string_view> names) {
    prefix_ = std::move(prefix);
    names_ = names;
    for (const tower::Chain& chain : chains) {
      for (const tower::Step& step : chain) std::visit([this](const auto& one) { add_step(one); }, step);
    }
    if (!names_.empty()) fail("the vision tower has no module for `{}{}`", prefix_, names_.front());
  }

 private:
  std::string next_name() {
    if (names_.empty()) fail("the vision tower has more modules than llama.cpp's {}", type_.name);
    return prefix_ + std::string(std::exchange(names_, names_.subspan(1)).front());
  }

  const StoredTensor& stored(Path path, Role role = Role::Weight) const {
    return *weights_.tensors_of({.site = {.path = path}, .role = role}).front();
  }

  void add_entry(std::string name, Shape shape, Rows rows, Type type = Type::F32) {
    file_.add(make_entry(std::move(name), std::move(shape), {std::move(rows)}, threads_, type));
  }

  void add_vector(std::string name, Rows row) {
    Shape shape = {row.columns};
    add_entry(std::move(name), std::move(shape), std::move(row));
  }

  /// llama.cpp orders a patch's values by channel first.
  Rows in_order_of_inputs(Rows rows) const {
    if (!takes_pixels_ || !patches_.channels_last) return rows;
    return with_columns_in_order(std::move(rows), [area = patches_.side * patches_.side](int64_t index) {
      return index % area * 3 + index / area;
    });
  }

  /// As a convolution, it has a kernel for each frame.
  void add_patch_matrix(const std::string& name, const StoredTensor& matrix) {
    const Rows rows = in_order_of_inputs(rows_of_length(matrix, patches_.values()));
    takes_pixels_ = false;
    if (!type_.is_convolution) return add_entry(name, {rows.count, rows.columns}, rows);
    const Shape shape = {rows.count, 3, patches_.side, patches_.side};
    if (patches_.frames == 1) return add_entry(name, shape, rows);
    for (int64_t frame = 0, area = patches_.side * patches_.side; frame < patches_.frames; ++frame) {
      const auto start = [=, frames = patches_.frames](int64_t row) { return (row * frames + frame) * area; };
      add_entry(frame == 0 ? name : fmt::format("{}.{}", name, frame), shape,
                {.stored = &matrix, .count = 3 * rows.count, .columns = area, .start = start});
    }
  }

  /// Returns the module's name.
  std::string add_product(Path path, bool has_bias, Type type) {
    const std::string name = next_name();
    const StoredTensor& matrix = stored(path);
    if (takes_pixels_) {
      add_patch_matrix(name + ".weight", matrix);
    } else {
      add_entry(name + ".weight", matrix.shape, rows_of(matrix), type);
    }
    if (has_bias) add_vector(name + ".bias", rows_of(stored(path, Role::Bias)));
    return name;
  }

  /// llama.cpp transposes one that has its inputs first, which not every device can do in bf16.
  void add_step(const tower::Matrix& matrix) {
    add_product(matrix.path, matrix.has_bias, matrix.inputs_first ? Type::F32 : Type::BF16);
  }

  void add_step(const tower::Linears& linears) {
    constexpr float kLargest = std::numeric_limits<float>::max();
    const auto finite = [](int64_t /*row*/, int64_t /*column*/, float bound) {
      return std::clamp(bound, -kLargest, +kLargest);
    };
    for (const tower::Linears::Part& part : linears.parts) {
      const std::string name = add_product(part.path, linears.has_bias, Type::BF16);
      for (size_t i = 0; i < part.bounds.size() && part.bounds[i]; ++i)
        add_vector(name + std::string(kBoundNames[i]), mapped(rows_of_length(stored(part.bounds[i]), 1), finite));
    }
  }

  void add_step(const tower::Norm& norm) {
    if (!norm.path) return;
    const std::string name = next_name();
    const auto whole = [offset = norm.gain_offset](int64_t /*row*/, int64_t /*column*/, float gain) {
      return gain + offset;
    };
    add_vector(name + ".weight", mapped(in_order_of_inputs(rows_of(stored(norm.path))), whole));
    if (norm.is_layer_norm) add_vector(name + ".bias", in_order_of_inputs(rows_of(stored(norm.path, Role::Bias))));
  }

  void add_step(const tower::Attention& attention) {
    for (const Path path : {attention.query_norm, attention.key_norm}) add_step(tower::Norm{.path = path});
  }

  /// A table for each axis is [2, side, width].
  void add_step(const tower::Positions& positions) {
    using Table = tower::Positions::Table;
    Rows rows = rows_of(stored(positions.path));
    const int64_t side = positions.side;
    const int64_t width = rows.columns;
    if (positions.table == Table::Alternating)
      rows.start = [=](int64_t row) { return (row % side * 2 + row / side) * width; };
    add_entry(next_name() + ".weight",
              positions.table == Table::Stretched ? Shape{side * side, width} : Shape{2, side, width}, std::move(rows));
  }

  void add_step(const tower::Standardize& standardize) {
    add_vector("v.std_bias", rows_of(stored(standardize.shifts)));
    add_vector("v.std_scale", rows_of(stored(standardize.factors)));
  }

  template <typename Step>
  void add_step(const Step& /*without_weights*/) {}

  const ProjectorType& type_;
  const PatchSpec& patches_;
  const BaseWeights& weights_;
  int threads_;
  File& file_;
  std::string prefix_;
  std::span<const std::string_view> names_;  ///< Those that are still to be given.
  bool takes_pixels_ = true;                 ///< Until the first product.
};

}  // namespace

void add_tower_weights(const ProjectorType& type, const TowerSpec& tower, const BaseWeights& weights, int threads,
                       File& file) {
  TowerWriter writer(type, tower, weights, threads, file);
  writer.add(std::array{tower.stem, tower.projector}, "", type.ends);
  for (size_t layer = 0; 2 * layer < tower.blocks.size(); ++layer)
    writer.add(std::span(tower.blocks).subspan(2 * layer, 2), fmt::format("v.blk.{}.", layer), type.layer);
  for (const TowerSpec::Tap& tap : tower.taps)
    writer.add({&tap.projector, 1}, fmt::format("v.deepstack.{}.", tap.block / 2), kTapNames);
}

}  // namespace burnish::gguf
