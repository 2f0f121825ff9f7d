// Where the images' vectors enter the residual stream. Part 0 of a vector takes the place of a token's embedding, and
// part k + 1 is added after layer k.
#pragma once

#include "nn/context.h"

namespace burnish {

/// Clears the rows of the placeholders. It is its own backward.
void clear_placeholders(const Pass& pass, const Tensor& stream);

/// These two do nothing if the batch has no such part.
void add_image_part(const Pass& pass, int64_t part, const Tensor& stream);
/// Overwrites that part of the vectors with its gradient, if that is wanted.
void take_image_gradient(const Pass& pass, int64_t part, const Tensor& d_stream);

}  // namespace burnish
