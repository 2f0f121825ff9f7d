// AMD's 16 x 16 x 16 matrix instructions for bf16, with the register layouts that AMD's Matrix Instruction Calculator
// gives. They share no code with the kernels' own idea of the layouts.
#pragma once

#include <cstdint>

namespace burnish::emulator {

enum class Instruction : uint8_t { Mfma, WmmaGfx11, WmmaGfx12 };

/// d += A B, for the whole wave at once. The arguments are this lane's registers.
void execute(Instruction instruction, const uint32_t* a, const uint32_t* b, float* d);

}  // namespace burnish::emulator
