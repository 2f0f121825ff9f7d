// The back end for the host's processors: fp32 on Highway's vectors, with oneDNN for bf16 products.
#include "backends/cpu/bf16_product.h"
#include "backends/cpu/cpu_ops.h"
#include "backends/cpu/process.h"
#include "backends/cpu/product.h"
#include "core/error.h"
#include "ops/host_backend.h"

namespace burnish::cpu {
namespace {

template <typename Typed>
constexpr bool kNeedsGpu = std::is_same_v<Typed, op::EncodeBytes> || std::is_same_v<Typed, op::DecodeBytes> ||
                           std::is_same_v<Typed, op::ByteProduct> || std::is_same_v<Typed, op::QuantizedProduct> ||
                           std::is_same_v<Typed, op::FusedLinear>;

/// Tensors of an op that show its compute type.
std::vector<Tensor> typed_tensors(const Op& op) {
  if (std::holds_alternative<op::Zero>(op) || std::holds_alternative<op::GatherTokens>(op)) return {};
  if (const auto* choice = std::get_if<op::ChooseTokens>(&op)) return {choice->logits};
  if (const auto* adamw = std::get_if<op::AdamW>(&op))
    return {adamw->values, adamw->mean_scales ? adamw->mean_scales : adamw->mean};
  if (const auto* route = std::get_if<op::Route>(&op)) return {route->logits};
  if (const auto* sum = std::get_if<op::Sum>(&op)) return {sum->input};
  if (const auto* cross_entropy = std::get_if<op::CrossEntropy>(&op)) return {cross_entropy->logits};
  return results_of(op);
}

bool takes_a_neighbour(const Op& op) {
  if (const auto* attention = std::get_if<op::AttentionBackward>(&op)) return static_cast<bool>(attention->rope.input);
  const op::Linear* linear = linear_of(op);
  return linear != nullptr && (linear->stages || linear->glu.output);
}

class CpuBackend final : public HostBackend {
 public:
  explicit CpuBackend(const BackendOptions& options)
      : team_(options.threads), bf16_products_(options.bf16_products && has_bf16_products()) {}

  DeviceInfo info() const override {
    return {.name = "cpu",
            .details = fmt::format("{} threads, {}", team_.size(), instruction_set()),
            .bf16_products = bf16_products_};
  }

  std::string unsupported_reason(const Op& op) const override {
    if (std::visit([]<typename Typed>(const Typed& /*typed*/) { return kNeedsGpu<Typed>; }, op))
      return "products in FP8 or bf16, which only a GPU has";
    if (const auto* glu = std::get_if<op::GluBackward>(&op); glu != nullptr && glu->down.d_hidden)
      return "no adapters, which only a GPU's kernel takes";
    if (takes_a_neighbour(op)) return "no other op within it, which only a GPU's kernel takes";
    for (const Tensor& tensor : typed_tensors(op)) {
      if (tensor.dtype != DType::F32) return fmt::format("fp32 values, not {}", name_of(tensor.dtype));
    }
    return {};
  }

  int64_t workspace(const Op& op) const override {
    int64_t floats = std::visit([this](const auto& typed) { return workspace_floats(typed, team_); }, op);
    if (const op::Linear* linear = linear_of(op); linear != nullptr && bf16_products_)
      floats = std::max(floats, bf16_product_floats(*linear));
    return size_of(DType::F32) * floats;
  }

  void run(const Op& op, std::span<std::byte> memory) override {
    if (const std::string needed = unsupported_reason(op); !needed.empty())
      fail("`{}` on the cpu needs {}", name_of(op), needed);
    const Resources resources{team_, Scratch({reinterpret_cast<float*>(memory.data()), memory.size() / sizeof(float)}),
                              bf16_products_};
    std::visit(
        [&]<typename Typed>(const Typed& typed) {
          if constexpr (!kNeedsGpu<Typed>) cpu::run(typed, resources);
        },
        op);
  }

  /// Products stride through far more memory than the address cache covers with small pages.
  void* allocate(int64_t bytes) override {
    void* memory = HostBackend::allocate(bytes);
    prefer_huge_pages(memory, bytes);
    return memory;
  }

 private:
  Team team_;
  bool bf16_products_;
};

}  // namespace
}  // namespace burnish::cpu

burnish::Backend* burnish_create_backend(const burnish::BackendOptions& options) {
  if (options.threads < 1) burnish::fail("the cpu back end needs at least one thread, not {}", options.threads);
  return new burnish::cpu::CpuBackend(options);
}
