"""Runs the burnish program as a user would."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("BURNISH_BUILD_DIR", ROOT / "build")).resolve() / "bin" / "burnish"
PACKAGES = PROGRAM.parents[1] / "python"


def burnish(*words, status=0, cwd=None, typed=""):
    """Checks the exit status, unless `status` is None."""
    command = [PROGRAM, *map(str, words)]
    result = subprocess.run(command, input=typed, capture_output=True, text=True, cwd=cwd, timeout=600)
    assert status in (None, result.returncode), result.stderr
    return result


class Project:
    """A folder with run.yml, data.jsonl and the output folder `out`."""

    def __init__(self, folder):
        self.folder = folder
        self.output = folder / "out"

    def write_rows(self, rows):
        (self.folder / "data.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    def configure(self, model, **changes):
        """Writes one key on each line. A value of None leaves the key out."""
        self.settings = {
            "base_model": str(model),
            "output_dir": "out",
            "datasets": [{"path": "data.jsonl"}],
            "adapter": "lora",
            "lora_r": 8,
            "lora_alpha": 16,
            "lora_target_linear": True,
            "learning_rate": 1e-3,
            "sequence_len": 128,
            "logging_steps": 1,
            "device": "cpu",
            "bf16": False,
        } | changes
        lines = [f"{key}: {json.dumps(value)}\n" for key, value in self.settings.items() if value is not None]
        (self.folder / "run.yml").write_text("".join(lines))

    def reconfigure(self, **changes):
        self.configure(self.settings["base_model"], **self.settings | changes)

    def run(self, verb, *options, status=0, typed=""):
        return burnish(verb, "run.yml", *options, status=status, cwd=self.folder, typed=typed)

    @contextlib.contextmanager
    def start(self, *options):
        """A training run in the background, which is killed if it outlives the block. Its pipe is small, so that it
        cannot get more than about 100 lines ahead of the reader."""
        command = [PROGRAM, "train", "run.yml", *options]
        command = ["sh", "-c", 'trap "" INT; exec "$@"', "sh", *command]  # As a script's `&` leaves it.
        with subprocess.Popen(command, cwd=self.folder, stderr=subprocess.PIPE, text=True, pipesize=4096) as process:
            try:
                yield process
            finally:
                process.kill()

    def verify(self, path="out", status=0):
        return burnish("verify", path, status=status, cwd=self.folder).stdout

    def evaluate(self, *options):
        return json.loads(self.run("evaluate", "--json", *options).stdout)

    def dumped(self):
        """The samples that `preprocess --dump dump.jsonl` wrote."""
        return [json.loads(line) for line in (self.folder / "dump.jsonl").read_text().splitlines()]

    def state(self):
        return json.loads((self.output / "trainer_state.json").read_text())

    def logged(self, field):
        return [entry[field] for entry in self.state()["log_history"] if field in entry]

    def adapter_bytes(self):
        return (self.output / "adapter_model.safetensors").read_bytes()
