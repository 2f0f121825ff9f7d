#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "weights/base_weights.h"
#include "weights/peft_changes.h"

namespace burnish {

/// A projection as training quantises it. Its scales depend on all of its pieces, so each expert's tensor needs the
/// whole. The codes are made for the first piece that is taken, and let go after the last.
class RoundedMatrix {
 public:
  explicit RoundedMatrix(const op::Quantization& format) : format_(format) {}

  void add_piece(const StoredTensor& piece) { pieces_.push_back(&piece); }
  std::shared_ptr<const QuantizedMatrix> take(int threads);

 private:
  op::Quantization format_;
  std::vector<const StoredTensor*> pieces_;
  std::shared_ptr<const QuantizedMatrix> codes_;
  size_t taken_ = 0;
};

/// One tensor of a merged model, and how it comes from the base's and the adapter's.
struct MergedTensor {
  std::string name;
  Shape shape;
  DType dtype = DType::F32;
  const StoredTensor* base = nullptr;
  std::optional<PackedMatrix> packed;      ///< If `base` holds its codes.
  std::shared_ptr<RoundedMatrix> rounded;  ///< If `base` is to be quantised and decoded first.
  TensorChange change;
  std::optional<Mxfp4Experts> mxfp4;  ///< If `base` holds its codes so.
  bool inputs_first = false;          ///< As in Projection.
  int64_t first_row = 0;              ///< Among those of all the experts.
  int64_t new_rows = 0;               ///< Those of `shape` that `base` lacks. Each is the mean of the others.

  /// Computes in fp32, a few megabytes at a time, and rounds once. Throws an InputError for a result that is not
  /// finite.
  void write_values(OutputFile& file, int threads) const;
};

/// All of a model's tensors as they are, by plain_name, with rows for its new tokens. Matrices from bitsandbytes or
/// in FP8 are decoded, and so are MXFP4 experts if `decodes_experts`. Throws an InputError for a type that cannot be
/// written.
std::map<std::string, MergedTensor> unchanged_tensors(const BaseWeights& base, const ModelConfig& model,
                                                      bool decodes_experts);

/// The config.json that goes with those.
Json unchanged_config(const std::filesystem::path& folder, const BaseWeights& base, const ModelConfig& model,
                      bool decodes_experts);

}  // namespace burnish
