"""Reads the code for each architecture out of the AMD module."""

import re
import shutil
import struct
import subprocess

import pytest
from program import PROGRAM

BUILD = PROGRAM.parent.parent
MODULE = BUILD / "lib" / "libburnish_hip.so"

# Lanes in a wave, bytes of shared memory for a block, and the matrix instruction.
TARGETS = {
    "gfx90a": (64, 65536, "v_mfma_f32_16x16x16bf16_1k"),
    "gfx942": (64, 65536, "v_mfma_f32_16x16x16_bf16"),
    "gfx1030": (32, 65536, None),
    "gfx1100": (32, 65536, "v_wmma_f32_16x16x16_bf16"),
    "gfx1151": (32, 65536, "v_wmma_f32_16x16x16_bf16"),
    "gfx1152": (32, 65536, "v_wmma_f32_16x16x16_bf16"),
    "gfx1201": (32, 65536, "v_wmma_f32_16x16x16_bf16"),
}

pytestmark = [
    pytest.mark.skipif(not MODULE.exists(), reason="the AMD back end is not built"),
    pytest.mark.skipif(not shutil.which("llvm-objdump-19"), reason="LLVM 19's tools are not installed"),
]


def code_object(architecture):
    """An offload bundle is a magic string, a count, and each entry's offset, size and name."""
    data = MODULE.read_bytes()
    magic = b"__CLANG_OFFLOAD_BUNDLE__"
    start = data.index(magic)
    (count,) = struct.unpack_from("<Q", data, start + len(magic))
    at = start + len(magic) + 8
    for _ in range(count):
        offset, size, length = struct.unpack_from("<3Q", data, at)
        at += 24 + length
        if data[:at].endswith(b"-" + architecture.encode()):
            return data[start + offset : start + offset + size]
    return None


@pytest.mark.parametrize("architecture", TARGETS)
def test_each_target_has_its_width_and_instructions_and_fits_its_shared_memory(architecture, tmp_path):
    lanes, limit, instruction = TARGETS[architecture]
    if architecture not in re.search(r"CMAKE_HIP_ARCHITECTURES:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text())[1]:
        pytest.skip("this build leaves it out")
    path = tmp_path / "code.o"
    path.write_bytes(code_object(architecture))
    notes = subprocess.check_output(["llvm-readelf-19", "--notes", path], text=True)

    def of_kernels(field):
        return [int(value) for value in re.findall(rf"\.{field}:\s+(\d+)", notes)]

    assert set(of_kernels("wavefront_size")) == {lanes}
    shared = of_kernels("group_segment_fixed_size")
    assert len(shared) > 50
    assert max(shared) <= limit
    spills = zip(re.findall(r"\.symbol:\s+(\S+)", notes), of_kernels("vgpr_spill_count"), strict=True)
    spilling = [f"{kernel}: {count}" for kernel, count in spills if count > 0]
    assert not spilling, "\n".join(spilling)
    code = subprocess.check_output(["llvm-objdump-19", "--disassemble", path], text=True)
    assert set(re.findall(r"v_(?:mfma|wmma)_\w+", code)) == ({instruction} if instruction else set())
    assert (max(shared) > limit // 2) == bool(instruction)
    has_dots = bool(re.search(r"v_dot2c?_f32_f16", code) and re.search(r"v_dot4c?_i32_i8", code))
    assert has_dots == (architecture == "gfx1030")
    assert "atomic" not in code
