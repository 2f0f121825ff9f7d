"""What `cmake --install` leaves works by itself. scripts/install-check tries the archive and the wheels."""

import os
import re
import shutil
import subprocess

import pytest
import tiny_models
from program import PROGRAM, ROOT, burnish

SCRIPTS = {
    "bash": "bash-completion/completions/burnish",
    "zsh": "zsh/site-functions/_burnish",
    "fish": "fish/vendor_completions.d/burnish.fish",
}


def output_of(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after installing, as an archive is."""
    folder = tmp_path_factory.mktemp("install")
    output_of("cmake", "--install", PROGRAM.parents[1], "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def test_the_program_and_one_built_on_the_library_train_alike(project, llama, prefix):
    project.write_rows(tiny_models.token_rows(2))
    project.configure(llama)
    output_of(prefix / "bin/burnish", "train", "run.yml", cwd=project.folder)
    adapter, losses = project.adapter_bytes(), project.logged("loss")
    shutil.rmtree(project.output)

    build = project.folder / "example"
    output_of("cmake", "-GNinja", "-S", ROOT / "examples/cpp", "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", build)
    printed = output_of(build / "bin/train", "run.yml", cwd=project.folder)
    assert printed == "".join(f"step {step}: loss {loss:.4f}\n" for step, loss in enumerate(losses, 1))
    assert project.adapter_bytes() == adapter


def complete_in_bash(script, line):
    program = 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _burnish; echo "${COMPREPLY[@]}"'
    return output_of("bash", "-c", program, script, *line.split(" ")).split()


def complete_in_fish(script, line):
    printed = output_of("fish", "--no-config", "-c", "source $argv[1]; complete -C $argv[2]", script, line)
    return [entry.partition("\t")[0] for entry in printed.splitlines()]


def complete_in_zsh(script, line):
    """zsh completes only on a terminal. There, Tab is bound to offering every match and then running the line."""
    setup = (
        f'fpath=({script.parent} $fpath); autoload compinit; compinit -u -D; burnish() {{ echo "<<"$@">>"; exit }}; '
        "all() { _main_complete; compstate[insert]=all }; zle -C all complete-word all; bindkey '^I' all; echo RE''ADY"
    )
    program = 'zmodload zsh/zpty; zpty z zsh -fi; zpty -w z "$0"; zpty -r z x "*READY*"; zpty -w z "$1"; zpty -r z'
    printed = output_of("zsh", "-fc", program, setup, line + "\t", env=os.environ | {"TERM": "vt100"})
    words = re.findall(r"<<(.*)>>", printed)[-1].split()
    return [word.rstrip("=") for word in words[len(line.split(" ")) - 2 :]]


@pytest.mark.parametrize("shell", SCRIPTS)
def test_each_shell_completes_verbs_options_keys_and_choices(prefix, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    complete = {"bash": complete_in_bash, "zsh": complete_in_zsh, "fish": complete_in_fish}[shell]
    for line, expected in {
        "burnish merg": ["merge-lora"],
        "burnish export run.yml --quantiza": ["--quantization"],
        "burnish export run.yml --quantization q": ["q4_0", "q4_k_m", "q5_k_m", "q6_k", "q8_0"],
        "burnish train run.yml --learning-r": ["--learning-rate"],
        "burnish plan run.yml --no-train-on-in": ["--no-train-on-inputs"],
        "burnish doctor --skip": ["--skip-train"],
        "burnish completion zs": ["zsh"],
    }.items():
        assert sorted(complete(prefix / "share" / SCRIPTS[shell], line)) == expected, line


def test_an_unknown_shell_is_refused():
    assert "choose bash, zsh or fish" in burnish("completion", "tcsh", status=2).stderr
