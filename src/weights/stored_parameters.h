// What reading a checkpoint and reading an adapter have in common.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "families/tensor_names.h"
#include "io/safetensors.h"
#include "nn/parameters.h"
#include "weights/stored_values.h"

namespace burnish {

/// Receives `count` contiguous rows, of which the first is row `first`. They need not be aligned.
using ReadRows = std::function<void(const void* values, int64_t first, int64_t count)>;

/// Passes a matrix or vector to `read` as `dtype`, a few megabytes at a time, and leaves none of it resident.
void read_rows(const StoredTensor& tensor, DType dtype, const ReadRows& read);

/// The mean of a matrix's rows.
std::vector<float> mean_row(const StoredTensor& tensor);

/// Writes a matrix on a device to the file as `dtype`, a few megabytes at a time.
void write_rows(OutputFile& file, const Tensor& values, DType dtype, Backend& backend);

/// Whether two matrices have the same type, shape and bytes.
bool holds_same_values(const StoredTensor& tensor, const StoredTensor& copy);

/// Writes the rows that it receives into `target`.
ReadRows uploads_to(const Tensor& target, Backend& backend);

/// A file's tensors, each matched with the parameter that it holds.
class StoredParameters {
 public:
  /// `described_by` names, for messages, the file that says which tensors there should be.
  StoredParameters(Safetensors file, std::string described_by);

  const Safetensors& file() const { return file_; }
  const NameLayout& layout() const { return layout_; }

  /// Takes the tensor as the parameter's next rows. Refuses one that is missing, or has the wrong shape or type.
  const StoredTensor& match(const Parameter& parameter, const std::string& name, const Shape& shape);

  /// The file has a tensor `name`, which stands for one of the shape `actual`.
  void check_shape(const std::string& name, const Shape& actual, const Shape& expected) const;

  /// Refuses any tensor that was not matched, unless `is_known` accepts its name.
  void refuse_the_rest(const std::function<bool(std::string_view)>& is_known) const;

  const std::vector<const StoredTensor*>& at(Site site, Role role) const { return matched_.at({site, role}); }

  /// As read_rows, for all that was matched. Returns the number of rows.
  int64_t read(const Parameter& parameter, DType dtype, const ReadRows& receive) const;

 private:
  Safetensors file_;
  std::string described_by_;
  NameLayout layout_;
  std::map<ParameterId, std::vector<const StoredTensor*>> matched_;
};

}  // namespace burnish
