#!/usr/bin/env python3
"""Measure what `learning_rate: auto` gains, on a config that has evaluation data. Other options go to `burnish`.

rate_search.py sweep run.yml --rates 1e-3 2e-3 4e-3     Its held-out loss, beside that of the best of these rates.
rate_search.py race run.yml --steps 100                 Its loss and time, beside those of 300 steps at 2e-4.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any


class Job:
    def __init__(self, program: str, config: str, options: list[str], folder: Path) -> None:
        self.program, self.config, self.options, self.folder = program, config, options, folder

    def command(self, verb: str, output: Path, *options: object) -> list[str]:
        return [self.program, verb, self.config, "--output-dir", str(output), *self.options, *map(str, options)]

    def run(self, verb: str, output: Path, *options: object) -> str:
        result = subprocess.run(self.command(verb, output, *options), capture_output=True, text=True)
        if result.returncode != 0:
            raise SystemExit(result.stderr)
        return result.stdout


def read(file: Path) -> Any:
    return json.loads(file.read_text())


def rate_in(folder: Path) -> float:
    return float(read(folder / "manifest.json")["run"]["settings"]["learning_rate"])


def sweep(job: Job, rates: list[str]) -> None:
    file = job.folder / "sweep.yml"
    file.write_text(json.dumps({"learning_rate": ["auto", *rates]}))
    job.run("train", job.folder, "--sweep", file)
    losses: dict[str, float] = {}
    for rate in ["auto", *rates]:
        state = job.folder / f"learning_rate={rate}" / "trainer_state.json"
        history = read(state)["log_history"] if state.exists() else [{"eval_loss": float("inf")}]  # It has diverged.
        losses[rate] = [entry["eval_loss"] for entry in history if "eval_loss" in entry][-1]
    print(", ".join(f"{losses[rate]:.4f} at {rate}" for rate in rates))
    chosen = job.folder / "learning_rate=auto"
    gap = losses["auto"] / min(losses[rate] for rate in rates) - 1
    print(f"auto: {losses['auto']:.4f} at {rate_in(chosen)} ({gap:+.2%})")
    print(json.dumps(read(chosen / "manifest.json")["rate_search"]))


def timed_run(job: Job, rate: str, steps: int) -> None:
    """The clock runs from the search, or else from step 1, to the last step."""
    output = job.folder / f"{rate}-{steps}"
    options = ["--learning-rate", rate, "--max-steps", steps, "--eval-strategy", "no", "--logging-steps", steps]
    start = time.monotonic()
    with subprocess.Popen(
        job.command("train", output, *options), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        lines = [(time.monotonic(), line) for line in process.stderr or []]
    whole = time.monotonic() - start
    if process.returncode != 0:
        raise SystemExit("".join(line for _, line in lines))
    first = next(moment for moment, line in lines if line.startswith(("Searching", "Training")))
    last = next(moment for moment, line in lines if f"{steps}/{steps}" in line)
    loss = json.loads(job.run("evaluate", output, "--json"))["loss"]
    print(
        f"{steps} steps at {rate} ({rate_in(output)}): loss {loss:.4f} in {last - first:.2f} s; process {whole:.2f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("measure", choices=["sweep", "race"])
    parser.add_argument("config")
    parser.add_argument("--rates", nargs="+", default=["5e-4", "1e-3", "2e-3", "4e-3", "8e-3"])
    parser.add_argument("--steps", type=int, default=100, help="of the run with auto")
    parser.add_argument("--rival", nargs=2, default=["2e-4", "300"], metavar=("RATE", "STEPS"))
    parser.add_argument("--program", default="build/bin/burnish")
    args, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        job = Job(args.program, args.config, options, Path(folder))
        if args.measure == "sweep":
            sweep(job, args.rates)
        else:
            job.run("preprocess", job.folder)  # Both runs then find the data in the cache.
            timed_run(job, args.rival[0], int(args.rival[1]))
            timed_run(job, "auto", args.steps)


if __name__ == "__main__":
    main()
