"""Which GPUs a build is for, on machines whose vendors' tools are stand-ins."""

import os
import shutil
import subprocess

import pytest
from program import ROOT

CUDA_12_4 = "compute_50 compute_70 compute_75 compute_80 compute_86 compute_87 compute_89 compute_90"


@pytest.fixture
def targets(tmp_path):
    def run(commands, override="", **outputs):
        for name, text in outputs.items():
            program = tmp_path / name.replace("nvidia_smi", "nvidia-smi")
            program.write_text(f"#!/bin/sh\nprintf '%s\\n' {text}\n")
            program.chmod(0o755)
        script = tmp_path / "script.cmake"
        script.write_text(
            f"cmake_minimum_required(VERSION 3.25)\ninclude({ROOT}/cmake/Gpus.cmake)\n{commands}\n"
            'message(STATUS "${found}")'
        )
        variables = os.environ | {"PATH": str(tmp_path), "HSA_OVERRIDE_GFX_VERSION": override}
        printed = subprocess.check_output([shutil.which("cmake"), "-P", script], text=True, env=variables)
        return printed.removeprefix("--").strip()

    return run


@pytest.mark.parametrize(
    ("cards", "expected"),
    [
        ("7.5 7.5", "75-real"),
        ("6.1 8.9", "89-real"),
        ("7.0", ""),
        ("9.0 12.0", "90"),
        ("'NVIDIA-SMI has failed with driver 580.9'; exit 9", ""),
    ],
)
def test_nvidia_cards_get_their_own_code_or_the_newest_that_nvcc_knows(targets, cards, expected):
    commands = "burnish_find_nvidia_gpus(found)\nburnish_fit_to_nvcc(found nvcc)"
    assert targets(commands, nvidia_smi=cards, nvcc=CUDA_12_4) == expected


def test_the_common_cards_with_an_older_nvcc(targets):
    commands = "set(found ${burnish_common_cuda_targets})\nburnish_fit_to_nvcc(found nvcc)"
    assert targets(commands, nvcc=CUDA_12_4) == "75-real;80-real;86-real;89-real;90"


def test_amd_gpus_are_listed_without_the_processor(targets):
    commands = "burnish_find_amd_gpus(found /nowhere)"
    assert targets(commands) == ""
    assert targets(commands, rocm_agent_enumerator="gfx000 gfx1036 gfx1101 gfx1101") == "gfx1036;gfx1101"
    assert targets(commands, "10.3.0", rocm_agent_enumerator="gfx1032") == "gfx1032;gfx1030"
