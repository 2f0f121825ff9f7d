#if defined(BURNISH_CPU_RUNNING_SOFTMAX) == defined(HWY_TARGET_TOGGLE)
#ifdef BURNISH_CPU_RUNNING_SOFTMAX
#undef BURNISH_CPU_RUNNING_SOFTMAX
#else
#define BURNISH_CPU_RUNNING_SOFTMAX
#endif

#include "backends/cpu/vectors-inl.h"
#include "core/tensor.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {

/// A softmax over keys that arrive a tile at a time. Each column belongs to one query.
struct RunningSoftmax {
  Tensor largest;  ///< [1, queries]: of the scores so far
  Tensor sum;      ///< [1, queries]: of e^(score - largest)
  Tensor output;   ///< [head size, queries]: the values, weighted by those terms

  void write_output(int64_t query, float* row) const {
    const float inverse = 1 / sum.row<float>()[query];
    for (int64_t i = 0; i < output.rows; ++i) row[i] = inverse * output.row<float>(i)[query];
  }
};

/// Turns scores into terms of the sum, and rescales what is there already to the new largest score.
inline void absorb(const RunningSoftmax& softmax, const Tensor& scores) {
  const int64_t width = scores.columns;
  for (int64_t lane = 0; lane < width; lane += kLanes) {
    float* column = scores.row<float>() + lane;
    const Vector before = load(softmax.largest.row<float>() + lane);
    Vector largest = before;
    for (int64_t i = 0, end = scores.size(); i < end; i += width) largest = hn::Max(largest, load(column + i));
    Vector sum = splat(0);
    for (int64_t i = 0, end = scores.size(); i < end; i += width) {
      const Vector term = exp(load(column + i) - largest);
      store(term, column + i);
      sum = sum + term;
    }
    const Vector shrink = exp(before - largest);
    store(largest, softmax.largest.row<float>() + lane);
    store(hn::MulAdd(load(softmax.sum.row<float>() + lane), shrink, sum), softmax.sum.row<float>() + lane);
    float* output = softmax.output.row<float>() + lane;
    for (int64_t i = 0, end = softmax.output.size(); i < end; i += width) store(load(output + i) * shrink, output + i);
  }
}

}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
