#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace burnish {

/// The format of the factors in a model's large products. Sums are always wider.
enum class ProductFormat : uint8_t { Bf16, Fp16, Fp8, Int8 };

/// As the key `products` spells them.
inline constexpr std::array<std::string_view, 4> kProductFormatNames = {"bf16", "fp16", "fp8", "int8"};

constexpr std::string_view name_of(ProductFormat format) { return kProductFormatNames[static_cast<size_t>(format)]; }

/// The model holds such factors as op::ByteRows. In the other formats it holds bf16, which the back end may convert.
constexpr bool is_byte(ProductFormat format) { return format == ProductFormat::Fp8 || format == ProductFormat::Int8; }

}  // namespace burnish
