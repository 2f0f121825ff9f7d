#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <vector>

#include "weights/bitsandbytes.h"
#include "weights/model_config.h"
#include "weights/mxfp4_experts.h"
#include "weights/stored_parameters.h"

namespace burnish {

/// A pretrained model's safetensors files, known to hold exactly what its config calls for.
class BaseWeights {
 public:
  /// Allocates nothing for the weights. Throws an InputError for a tensor that is missing, misshapen or left over.
  BaseWeights(const std::filesystem::path& folder, const ModelConfig& config);

  const Safetensors& file() const { return stored_.file(); }

  /// The projections that the files hold as bitsandbytes' codes. The tower's are left out, and decoded as they load.
  std::vector<QuantizedSpec> quantized() const;

  /// Whether they hold those, or the head, so.
  bool has_packed_matrices() const { return !packed_.empty(); }

  /// Those that they hold in FP8. Whoever reads their tensors gets the decoded values.
  std::vector<QuantizedSpec> in_fp8() const;

  /// Whether a projection that is wanted in that format has those codes in its place, as with_fp8_codes decides.
  bool keeps_fp8_codes(const QuantizedSpec& wanted) const;

  const std::map<Site, Mxfp4Experts>& mxfp4() const { return mxfp4_; }

  /// Writes every parameter but the adapters', in its own type. `quantized` is that of their ModelSpec. The host holds
  /// the codes of one matrix at a time, and otherwise a few megabytes.
  void load(const Parameters& parameters, Backend& backend, std::span<const QuantizedSpec> quantized = {},
            int threads = 1) const;

  /// Writes only those of the model's own parameters that are trained.
  void load_trained(const Parameters& parameters, Backend& backend) const;

  /// Passes all the rows of one of the model's own parameters to `receive`, unquantised and a few megabytes at a time.
  void read(const Parameter& parameter, DType dtype, const ReadRows& receive) const;

  /// The tensors that hold such a parameter, or would if it were not quantised.
  std::vector<TensorPiece> pieces_of(const Parameter& parameter) const {
    return burnish::pieces_of(decoder_, parameter, file(), stored_.layout(), other_names_);
  }

  /// For one that the files do not hold as codes.
  const std::vector<const StoredTensor*>& tensors_of(const Parameter& parameter) const {
    return stored_.at(parameter.site, parameter.role);
  }

  /// The embedding or the head; null for a head that the files hold as codes.
  const StoredTensor* vocabulary_matrix(Path path) const {
    return packed_.contains({.path = path}) ? nullptr : stored_.at({.path = path}, Role::Weight).front();
  }

 private:
  void match_vocabulary_matrix(const Parameter& parameter, int64_t new_rows);
  bool is_ignored(std::string_view name, const ModelConfig& config) const;
  QuantizedMatrix codes_of(const QuantizedSpec& spec, int threads) const;

  DecoderSpec decoder_;
  std::span<const Rename> other_names_;
  StoredParameters stored_;
  std::map<Site, PackedMatrix> packed_;
  std::map<Site, Mxfp4Experts> mxfp4_;
};

}  // namespace burnish
