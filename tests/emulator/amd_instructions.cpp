#include "emulator/amd_instructions.h"

#include <cstring>

#include "core/dtype.h"
#include "emulator/fibres.h"

namespace burnish::emulator {
namespace {

struct Registers {
  BFloat16 a[16];  ///< Two in each register, the low half first.
  BFloat16 b[16];
};
static_assert(sizeof(Registers) <= sizeof(Offer));

struct Place {
  int lane;
  int half_register;
};

/// Where A[i][k] lies, and B[k][i].
Place operand_place(Instruction instruction, int i, int k) {
  if (instruction == Instruction::Mfma) return {16 * (k / 4) + i, k % 4};
  if (instruction == Instruction::WmmaGfx11) return {i, k};
  return {16 * (k / 4 % 2) + i, 4 * (k / 8) + k % 4};
}

/// The row of D in a lane's register. Its column is lane % 16.
int result_row(Instruction instruction, int lane, int index) {
  if (instruction == Instruction::Mfma) return 4 * (lane / 16) + index;
  if (instruction == Instruction::WmmaGfx11) return 2 * index + lane / 16;
  return 8 * (lane / 16) + index;
}

template <Instruction Kind>
void execute_as(const uint32_t* a, const uint32_t* b, float* d) {
  constexpr int kLanes = Kind == Instruction::Mfma ? 64 : 32;
  constexpr size_t kOperandBytes = Kind == Instruction::Mfma ? 8 : (Kind == Instruction::WmmaGfx11 ? 32 : 16);
  if (place().machine.wave_lanes != kLanes) return report("a matrix instruction ran in a wave of another width");
  Offer offer{};
  std::memcpy(offer.bytes, a, kOperandBytes);
  std::memcpy(offer.bytes + offsetof(Registers, b), b, kOperandBytes);
  const Offer* offers = exchange(offer, kLanes);
  const auto registers = [&](int lane) { return reinterpret_cast<const Registers*>(offers[lane].bytes); };

  const int lane = place().thread % kLanes;
  if (Kind == Instruction::WmmaGfx11 && std::memcmp(registers(lane), registers(lane ^ 16), sizeof(Registers)) != 0)
    report("the halves of a wave gave WMMA different operands");
#pragma GCC unroll 16
  for (int k = 0; k < 16; ++k) {
    const Place of_b = operand_place(Kind, lane % 16, k);
    const float right = to_float(registers(of_b.lane)->b[of_b.half_register]);
#pragma GCC unroll 8
    for (int index = 0; index < 256 / kLanes; ++index) {
      const Place of_a = operand_place(Kind, result_row(Kind, lane, index), k);
      d[index] += to_float(registers(of_a.lane)->a[of_a.half_register]) * right;
    }
  }
}

}  // namespace

void execute(Instruction instruction, const uint32_t* a, const uint32_t* b, float* d) {
  if (instruction == Instruction::Mfma) return execute_as<Instruction::Mfma>(a, b, d);
  if (instruction == Instruction::WmmaGfx11) return execute_as<Instruction::WmmaGfx11>(a, b, d);
  execute_as<Instruction::WmmaGfx12>(a, b, d);
}

}  // namespace burnish::emulator
