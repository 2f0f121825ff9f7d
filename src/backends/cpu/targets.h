// The instruction sets that the kernels are compiled for. Include this before any header of Highway.
//
// On x86 they are AVX-512, AVX2 and the compiler's baseline. On Arm it is NEON: SVE's vectors cannot be kept in arrays.
// Highway gives each set one bit, lower for newer ones, so that the masks also cover sets that it adds.
#pragma once

#if defined(__x86_64__)
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | (HWY_AVX3 - 1))
#elif defined(__aarch64__)
#define HWY_DISABLED_TARGETS (HWY_SVE | (HWY_SVE - 1))
#endif
