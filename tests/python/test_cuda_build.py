"""Reads the machine code for each architecture out of the CUDA module."""

import io
import re
import struct

import pytest
from elftools.elf.elffile import ELFFile
from program import PROGRAM

MODULE = PROGRAM.parent.parent / "lib" / "libburnish_cuda.so"

# The KiB of shared memory that a block may have.
TARGETS = {75: 64, 80: 163, 86: 99, 87: 163, 89: 99, 90: 227, 100: 227, 103: 227, 110: 227, 120: 99, 121: 99}
BLOCK_REGISTERS = 65536
# Plain attention keeps rows of a head on the stack. Elsewhere the stack holds only what the registers cannot.
MOST_SPILLED_BYTES = 128
MAX_THREADS, FRAME_SIZE, REGISTER_COUNT = 0x05, 0x11, 0x2F

pytestmark = pytest.mark.skipif(not MODULE.exists(), reason="the CUDA back end is not built")


def portable_code():
    """The module holds an ELF file for each source and architecture. Their flags' layout changed with version 8."""
    data = MODULE.read_bytes()
    for start in re.finditer(rb"\x7fELF.{14}\xbe\x00", data, re.DOTALL):
        code = ELFFile(io.BytesIO(data[start.start() :]))
        if any("ProbeKernel" in section.name for section in code.iter_sections()):
            yield code["e_flags"] >> (8 if code["e_ident"]["EI_ABIVERSION"] >= 8 else 0) & 255, code


def attributes(section, wanted):
    """Each is a form, a kind and a number. In form 4, so many bytes follow."""
    data, at = section.data(), 0
    while at < len(data):
        form, kind, size = struct.unpack_from("<BBH", data, at)
        if kind == wanted:
            yield struct.unpack_from(f"<{size // 4}I", data, at + 4)
        at += 4 + (size if form == 4 else 0)


def test_each_kernel_fits_the_registers_and_shared_memory_of_every_target_that_is_built():
    targets = dict(portable_code())
    assert targets, "the module has no machine code that can be read"
    for architecture, code in targets.items():
        print(f"sm_{architecture}")
        check_fit(code, TARGETS[architecture] * 1024)

    # The host launches a kernel by one name on all of them.
    first, *others = (
        {s.name for s in code.iter_sections() if s.name.startswith(".text._Z")} for code in targets.values()
    )
    assert len(first) > 150
    assert all(names == first for names in others)


def check_fit(code, shared_limit):
    symbols = list(code.get_section_by_name(".symtab").iter_symbols())
    sections = {section.name: section for section in code.iter_sections()}

    def of_kernels(kind):
        values = {symbols[index].name: value for index, value in attributes(sections[".nv.info"], kind)}
        return {name: value for name, value in values.items() if f".nv.info.{name}" in sections}

    registers = of_kernels(REGISTER_COUNT)
    assert len(registers) > 150
    for kernel, count in registers.items():
        ((threads, _, _),) = attributes(sections[f".nv.info.{kernel}"], MAX_THREADS)
        assert (count + 7) // 8 * 8 * threads <= BLOCK_REGISTERS, kernel
    frames = of_kernels(FRAME_SIZE).items()
    spilled = {kernel: size for kernel, size in frames if not re.search("Plain(Forward|Backward)Kernel", kernel)}
    assert max(spilled.values()) <= MOST_SPILLED_BYTES, max(spilled, key=spilled.get)

    values = sections[".nv.global.init"].data()
    shared = [struct.unpack_from("<i", values, s["st_value"])[0] for s in symbols if "shared_bytes_of" in s.name]
    assert len(shared) > 40
    assert 48 * 1024 < max(shared) <= shared_limit
