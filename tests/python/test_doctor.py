"""The doctor and the check before step 1, on this machine and on devices with planted faults."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import tiny_models
from program import PROGRAM, burnish

LIBRARIES = PROGRAM.parent.parent / "lib"
CHECKS = ["build", "modules", "device", "access", "product", "ops"]
TRIALS = ["lora llama", "lora gemma3", "qlora llama", "qlora gemma3"]
needs_hip = pytest.mark.skipif(not (LIBRARIES / "libburnish_hip.so").exists(), reason="the AMD back end is not built")


class Installation:
    """A copy of the program whose AMD module is the emulator."""

    def __init__(self, folder):
        self.program = folder / "bin" / "burnish"
        self.module = folder / "lib" / "libburnish_hip.so"
        self.program.parent.mkdir(parents=True)
        self.module.parent.mkdir()
        shutil.copy(PROGRAM, self.program)
        self.module.symlink_to(LIBRARIES / "libburnish_emulator_rdna3.so")
        (folder / "lib" / "libburnish_cpu.so").symlink_to(LIBRARIES / "libburnish_cpu.so")

    def run(self, *words, cwd=None, **variables):
        command = [self.program, *words, "--device", "hip"]
        return subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=os.environ | variables)

    def diagnosis(self, **variables):
        result = self.run("doctor", "--json", **variables)
        report = json.loads(result.stdout)
        assert (result.returncode, report["ok"]) == (1, False)
        assert [check["ok"] for check in report["checks"]] == [True] * (len(report["checks"]) - 1) + [False]
        return report["checks"][-1]["name"], report["checks"][-1]["detail"]


@pytest.fixture
def installed(tmp_path):
    return Installation(tmp_path / "installed")


def test_this_machine_passes():
    report = json.loads(burnish("doctor", "--json").stdout)
    assert report["ok"]
    assert [(check["name"], check["ok"]) for check in report["checks"]] == [(name, True) for name in CHECKS + TRIALS]


def test_the_cpu_passes_without_training():
    lines = burnish("doctor", "--device", "cpu", "--skip-train").stdout.splitlines()
    assert [line.split()[1] for line in lines if line.startswith("ok")] == CHECKS
    assert any(line.endswith("images: loaded") for line in lines)
    assert "choose auto, cpu, cuda or hip" in burnish("doctor", "--device", "amd", status=2).stderr


def test_an_emulated_gpu_passes_and_the_report_holds_no_secrets(installed, tmp_path):
    result = installed.run("doctor", HOME=str(tmp_path), HF_TOKEN="hf_secret", HSA_OVERRIDE_GFX_VERSION="11.0.0")
    assert result.returncode == 0, result.stdout
    assert "of the cpu back end's" in result.stdout
    assert "HSA_OVERRIDE_GFX_VERSION=11.0.0" in result.stdout
    assert "~/installed/lib/libburnish_cuda.so is missing" in result.stdout
    assert "images: this build of Burnish cannot read images" in result.stdout
    assert "hf_secret" not in result.stdout
    assert str(tmp_path) not in result.stdout


def test_a_gpu_without_bf16_multiplies_in_fp16_and_others_refuse_what_they_lack(installed, project, tiny_model):
    project.write_rows(tiny_models.token_rows(2, longest=12))
    project.configure(tiny_model("qwen3"), bf16=False, fp16=True)

    def plan(*options):
        result = installed.run("plan", "run.yml", *options, cwd=project.folder)
        return result.returncode, result.stdout + result.stderr

    for products, cause in (("fp16", "the products run in bf16"), ("fp8", "from sm_89"), ("int8", "RDNA 2")):
        status, said = plan("--products", products)
        assert status == 2 and cause in said and "remove" in said

    installed.module.unlink()
    installed.module.symlink_to(LIBRARIES / "libburnish_emulator_turing.so")
    status, said = plan()
    assert status == 0 and "in bf16 with fp16 products" in said and "promoted" not in said
    status, said = plan("--products", "bf16")
    assert status == 2 and "remove it, and the products run in fp16" in said
    assert plan("--products", "int8")[0] == 0


@pytest.mark.parametrize(
    ("fault", "check", "says"),
    [
        ("nan:attention", "ops", "`attention`: the matrix-core kernel gave NaN"),
        ("idle:glu_backward", "ops", "`glu_backward`: its kernel wrote nothing"),
        ("skew:decode", "ops", "`decode`: its kernel is wrong"),
        ("nan:attention always", "ops", "the plain kernel gave NaN, and there is no plainer one"),
        ("idle:linear", "product", "gave 0 instead of 120"),
        ("other-width", "device", "built for waves of 32 lanes, but this device's have 64"),
    ],
)
def test_a_planted_fault_is_diagnosed(installed, fault, check, says):
    name, detail = installed.diagnosis(BURNISH_EMULATE=fault)
    assert name == check
    assert says in detail


def test_a_missing_module_is_diagnosed(installed):
    installed.module.unlink()
    name, detail = installed.diagnosis()
    assert name == "modules"
    assert "install ROCm and run scripts/build" in detail


@needs_hip
def test_a_missing_library_is_diagnosed(installed):
    installed.module.unlink()
    built = (LIBRARIES / "libburnish_hip.so").read_bytes()
    installed.module.write_bytes(built.replace(b"libamdhip64.so.", b"libamdhip46.so."))
    name, detail = installed.diagnosis()
    assert name == "modules"
    assert "libamdhip46.so." in detail
    assert "build for the version of ROCm that is installed" in detail


@needs_hip
@pytest.mark.parametrize(
    ("architecture", "says"),
    [("gfx1013:xnack-", "-DCMAKE_HIP_ARCHITECTURES=gfx1013`"), ("gfx1100", "a first kernel ran but wrote nothing")],
)
def test_the_real_module_diagnoses_a_gpu_that_it_cannot_use(installed, architecture, says):
    installed.module.unlink()
    installed.module.symlink_to(LIBRARIES / "libburnish_hip.so")
    # The runtime of scripts/hip-toolchain needs the C++ library that comes with it.
    rocm = Path(re.search(r"BURNISH_ROCM:PATH=(.*)", (LIBRARIES.parent / "CMakeCache.txt").read_text())[1])
    fake = ":".join(map(str, [LIBRARIES / "libburnish_fake_hip_runtime.so", *rocm.glob("lib/libstdc++.so.6")]))
    name, detail = installed.diagnosis(LD_PRELOAD=fake, BURNISH_FAKE_GFX=architecture)
    assert name == "device"
    assert says in detail


def test_training_replaces_a_bad_kernel_as_reference_ops_would(installed, project, tiny_model):
    project.write_rows([{"input_ids": [3 + i, 9, 4, 7 + i, 5], "labels": [3 + i, 9, 4, 7 + i, 5]} for i in range(4)])
    project.configure(tiny_model("qwen3"), max_steps=2, warmup_steps=0)

    def train(output, *options, fault=""):
        words = ["train", "run.yml", "--output-dir", output, *options]
        return installed.run(*words, cwd=project.folder, BURNISH_EMULATE=fault)

    def adapter(output):
        return (project.folder / output / "adapter_model.safetensors").read_bytes()

    assert "`glu`: its kernel gave NaN, so it runs on" in train("found", fault="nan:glu idle:glu_backward").stderr
    assert "gave NaN" not in train("by-hand", "--reference-ops", "glu", fault="nan:glu idle:glu_backward").stderr
    assert adapter("found") == adapter("by-hand")

    stopped = train("stopped", fault="skew:attention always")
    assert stopped.returncode == 1
    assert "run `burnish doctor`" in stopped.stderr
    assert not (project.folder / "stopped" / "adapter_model.safetensors").exists()
