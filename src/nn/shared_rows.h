#pragma once

#include <span>

#include "ops/device.h"

namespace burnish {

/// Where sequences start alike, a pass has one row for the tokens that they share. All that treats tokens alone runs on
/// those rows. A mixer needs whole sequences, so its input is spread to a row for each token of each, and the first
/// copy of each row is picked from its output. All are int32 vectors on the device.
class SharedRows {
 public:
  SharedRows() = default;
  /// Pushes the tables. `sources` has the pass's row for each token of each sequence, and they count up to `rows`.
  SharedRows(Device& device, std::span<const int32_t> sources, int64_t rows);

  explicit operator bool() const { return static_cast<bool>(sources_); }
  const Tensor& sources() const { return sources_; }

  void spread(Device& device, const Tensor& rows, const Tensor& sequences) const;
  void spread_backward(Device& device, const Tensor& d_sequences, const Tensor& d_rows) const;
  void pick(Device& device, const Tensor& sequences, const Tensor& rows) const;
  void pick_backward(Device& device, const Tensor& d_rows, const Tensor& d_sequences) const;

 private:
  Tensor sources_;
  Tensor picked_;  ///< As `sources_` for the first copy of each row, and -1 for the others.
  Tensor firsts_;  ///< [rows]: where those lie.
  Tensor copies_;  ///< Where all the copies lie, row by row.
  Tensor starts_;  ///< [rows + 1]: of each row's part of those.
};

}  // namespace burnish
