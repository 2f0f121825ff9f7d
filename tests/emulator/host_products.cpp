#include "emulator/host_products.h"

#include "backends/reference/reference_ops.h"

namespace burnish::emulator {

using reference::Row;
using reference::rows_of;

void HostProducts::multiply(const gpu::Product& product, std::byte* /*workspace*/) {
  if (product.left_scales) {
    return reference::run(op::ByteProduct{{product.left, product.left_scales},
                                          {product.right, product.right_scales},
                                          product.bias,
                                          product.accumulate,
                                          product.output});
  }
  const auto left = rows_of(product.left, product.transpose_left);
  const auto columns = rows_of(product.right, !product.transpose_right);
  for (int64_t i = 0; i < product.output.rows; ++i) {
    Row row = product.accumulate ? reference::get(product.output, i) : Row(columns.size());
    if (product.bias) reference::add_to(row, 1, reference::get(product.bias));
    for (size_t j = 0; j < row.size(); ++j) row[j] += product.scale * reference::dot(left[i], columns[j]);
    reference::put(row, product.output, i);
  }
}

}  // namespace burnish::emulator
