#include <algorithm>
#include <cmath>

#include "backends/reference/reference_ops.h"

namespace burnish::reference {
namespace {

using Matrix = std::vector<Row>;
using Factor = op::PoLora::Factor;

Matrix transposed(const Matrix& matrix) {
  Matrix result(matrix.front().size(), Row(matrix.size()));
  for (size_t i = 0; i < matrix.size(); ++i) {
    for (size_t j = 0; j < result.size(); ++j) result[j][i] = matrix[i][j];
  }
  return result;
}

Matrix product_of(const Matrix& left, const Matrix& right) {
  Matrix result(left.size(), Row(right.front().size()));
  for (size_t i = 0; i < left.size(); ++i) {
    for (size_t k = 0; k < right.size(); ++k) add_to(result[i], left[i][k], right[k]);
  }
  return result;
}

Matrix gram(const Matrix& matrix) { return product_of(matrix, transposed(matrix)); }

/// matrix diag(diagonal)^power
Matrix scaled(Matrix matrix, const Row& diagonal, double power) {
  for (Row& row : matrix) {
    for (size_t k = 0; k < row.size(); ++k) row[k] *= std::pow(diagonal[k], power);
  }
  return matrix;
}

/// A symmetric matrix is vectorsᵀ diag(values) vectors.
struct Eigen {
  Row values;
  Matrix vectors;
};

/// By Jacobi's rotations, each of which clears one entry.
Eigen eigen(Matrix square) {
  constexpr int kSweeps = 16;
  const size_t size = square.size();
  Eigen result{Row(size), Matrix(size, Row(size))};
  for (size_t i = 0; i < size; ++i) result.vectors[i][i] = 1;
  for (int sweep = 0; sweep < kSweeps; ++sweep) {
    for (size_t p = 0; p < size; ++p) {
      for (size_t q = 0; q < p; ++q) {
        if (std::abs(square[p][q]) <= 1e-15 * (square[p][p] + square[q][q]) || square[p][q] == 0) continue;
        const double angle = std::atan(2 * square[p][q] / (square[p][p] - square[q][q])) / 2;
        const auto rotate = [cosine = std::cos(angle), sine = std::sin(angle)](double& x, double& y) {
          const double old_x = x;
          x = cosine * old_x + sine * y;
          y = cosine * y - sine * old_x;
        };
        for (size_t k = 0; k < size; ++k) rotate(square[p][k], square[q][k]);
        for (size_t k = 0; k < size; ++k) rotate(square[k][p], square[k][q]);
        for (size_t k = 0; k < size; ++k) rotate(result.vectors[p][k], result.vectors[q][k]);
      }
    }
  }
  for (size_t i = 0; i < size; ++i) result.values[i] = square[i][i];
  return result;
}

/// The op's λ.
double largest_of(const Row& eigenvalues) {
  const double top = std::ranges::max(eigenvalues);
  if (top <= 0) return 0;
  double above = 0;
  double below = 0;
  for (const double value : eigenvalues) {
    above += std::pow(value / top, 257);
    below += std::pow(value / top, 256);
  }
  return top * above / below;
}

double norm_of(const Matrix& matrix) { return std::sqrt(largest_of(eigen(gram(matrix)).values)); }

Matrix root(const Matrix& square, double damping) {
  Eigen parts = eigen(square);
  const double largest = largest_of(parts.values);
  if (largest == 0) return square;
  for (double& value : parts.values) value += damping * largest;
  return product_of(scaled(transposed(parts.vectors), parts.values, -0.5), parts.vectors);
}

float& entry_of(const Tensor& vector, const Factor& factor, int i, int k) {
  return vector.row<float>()[factor.first + i * factor.row_stride + k * factor.column_stride];
}

template <typename Visit>
void for_entries(const Factor& factor, Visit visit) {
  for (int i = 0; i < factor.rank; ++i) {
    for (int k = 0; k < factor.columns; ++k) visit(i, k);
  }
}

Matrix matrix_of(const Tensor& vector, const Factor& factor, double scale = 1) {
  Matrix matrix(factor.rank, Row(factor.columns));
  for_entries(factor, [&](int i, int k) { matrix[i][k] = scale * entry_of(vector, factor, i, k); });
  return matrix;
}

Tensor curvature_of(const op::PoLora& op, const Factor& factor) {
  return op.curvature.slice_columns(factor.first_curvature, factor.columns);
}

/// A factor as it is before the update, with the diagonal of its Q.
struct Side {
  Factor factor;
  Matrix values;
  Row metric;
};

Side side_of(const op::PoLora& op, const Factor& factor) {
  Row metric = get(curvature_of(op, factor));
  const double largest = std::ranges::max(metric);
  for (double& value : metric) value = (largest > 0 ? value / largest : 1) + 1e-4;
  return {factor, matrix_of(op.values, factor), metric};
}

void update(const op::PoLora& op, const Side& x, const Side& y) {
  const Factor& factor = x.factor;
  const Matrix g = matrix_of(op.gradients, factor, op.gradient_scale);
  Matrix m = matrix_of(op.mean, factor);
  for_entries(factor, [&](int i, int k) {
    const double mean = op.beta1 * m[i][k] + (1 - op.beta1) * g[i][k];
    entry_of(op.mean, factor, i, k) = static_cast<float>(mean);
    m[i][k] = op.beta1 * mean + (1 - op.beta1) * g[i][k];
  });
  const Matrix c = root(gram(scaled(y.values, y.metric, 0.5)), 1e-4);
  const Matrix z = scaled(product_of(c, m), x.metric, -0.5);
  const Matrix d = scaled(product_of(c, product_of(root(gram(z), 1e-5), z)), x.metric, -0.5);
  if (const double size = (norm_of(x.values) + norm_of(y.values)) * norm_of(d); size > 0) {
    for_entries(factor, [&](int i, int k) {
      entry_of(op.values, factor, i, k) = static_cast<float>(x.values[i][k] - op.rate / size * d[i][k]);
    });
  }
  Row curvature = get(curvature_of(op, factor));
  const Matrix columns = transposed(product_of(c, g));
  for (int k = 0; k < factor.columns; ++k)
    curvature[k] = 0.99 * curvature[k] + 0.01 * dot(columns[k], columns[k]) / factor.rank;
  put(curvature, curvature_of(op, factor));
}

}  // namespace

void run(const op::PoLora& op) {
  for (int64_t pair = 0; pair < op.pairs.rows; ++pair) {
    const auto* factors = static_cast<const Factor*>(op.pairs.address(pair));
    const Side a = side_of(op, factors[0]);
    const Side b = side_of(op, factors[1]);
    update(op, a, b);
    update(op, b, a);
  }
}

}  // namespace burnish::reference
