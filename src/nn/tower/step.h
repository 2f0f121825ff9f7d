// The modules of tower_spec.h's steps.
#pragma once

#include <functional>
#include <memory>

#include "nn/tower/image_pass.h"

namespace burnish {

class TowerStep {
 public:
  struct Result {
    Tensor output;  ///< The caller may overwrite it, unless it is attention's.
    /// Adds to the parameters' gradients, and returns the input's. It leaves `d_output` as it is, and may return it.
    /// The step's input must still be there.
    std::function<Tensor(const Tensor& d_output)> backward;
  };

  virtual ~TowerStep() = default;

  virtual Result forward(const ImagePass& image, const Tensor& input) const = 0;
  virtual void stage_adapters(Device& /*device*/, bool /*starts_magnitudes*/) const {}
};

struct StepContext : BuildContext {
  Device& device;
  int64_t inputs = 0;
  bool reads_pixels = false;  ///< Then nothing wants its input's gradient.
};

std::unique_ptr<TowerStep> make_step(const StepContext& context, const tower::Norm& spec);
std::unique_ptr<TowerStep> make_step(const StepContext& context, const tower::Linears& spec);
std::unique_ptr<TowerStep> make_step(const StepContext& context, const tower::Matrix& spec);
std::unique_ptr<TowerStep> make_step(const StepContext& context, const tower::Gelu& spec);
std::unique_ptr<TowerStep> make_step(const StepContext& context, const tower::Glu& spec);
std::unique_ptr<TowerStep> make_step(const StepContext& context, const tower::Attention& spec);
std::unique_ptr<TowerStep> make_step(const StepContext& context, const tower::Positions& spec);
std::unique_ptr<TowerStep> make_step(const StepContext& context, const tower::Pool& spec);
std::unique_ptr<TowerStep> make_step(const StepContext& context, const tower::Join& spec);
std::unique_ptr<TowerStep> make_step(const StepContext& context, const tower::Standardize& spec);

}  // namespace burnish
