#include "ops/ops.h"

#include <array>
#include <type_traits>

#include "ops/fields.h"

namespace burnish {
namespace {

template <typename Typed>
constexpr std::string_view kForwardName = Typed::kName;
template <typename Typed>
  requires requires { typename Typed::Forward; }
constexpr std::string_view kForwardName<Typed> = Typed::Forward::kName;

template <typename Variant>
struct Names;
template <typename... Typed>
struct Names<std::variant<Typed...>> {
  static constexpr std::array kOwn = {Typed::kName...};
  static constexpr std::array kForward = {kForwardName<Typed>...};
};

/// Walks an op's fields. One of a type that it cannot look into does not compile.
struct TensorFinder {
  std::vector<op::Adapter>& adapters;
  std::vector<Tensor*> found;

  void operator()(Tensor& tensor) { found.push_back(&tensor); }

  void operator()(std::span<const op::Adapter>& span) {
    adapters.assign(span.begin(), span.end());
    span = adapters;
    for (op::Adapter& adapter : adapters) (*this)(adapter);
  }

  template <typename Part, size_t Count>
  void operator()(std::array<Part, Count>& parts) {
    for (Part& part : parts) (*this)(part);
  }

  template <typename Field>
  void operator()(Field& field) {
    if constexpr (!std::is_arithmetic_v<Field> && !std::is_enum_v<Field>) for_each_field(field, *this);
  }
};

}  // namespace

std::span<const std::string_view> op_names() { return Names<Op>::kOwn; }

std::string_view name_of(const Op& op) { return op_names()[op.index()]; }

std::string_view forward_name(std::string_view name) {
  const auto found = std::ranges::find(op_names(), name);
  return found == op_names().end() ? name : Names<Op>::kForward[found - op_names().begin()];
}

const op::Linear* linear_of(const Op& op) {
  const auto* backward = std::get_if<op::LinearBackward>(&op);
  return backward != nullptr ? &backward->forward : std::get_if<op::Linear>(&op);
}

const op::Attention* attention_of(const Op& op) {
  const auto* backward = std::get_if<op::AttentionBackward>(&op);
  return backward != nullptr ? &backward->forward : std::get_if<op::Attention>(&op);
}

std::vector<Tensor> results_of(const Op& op) {
  op::Results tensors = std::visit([](const auto& typed) { return typed.results(); }, op);
  std::erase(tensors, Tensor{});
  return tensors;
}

std::vector<Tensor*> tensors_of(Op& op, std::vector<op::Adapter>& adapters) {
  TensorFinder finder{adapters};
  std::visit(finder, op);
  return finder.found;
}

}  // namespace burnish
