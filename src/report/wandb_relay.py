"""Logs to Weights & Biases what Burnish appends to FOLDER/lines, and leaves any error in FOLDER/problem.

Each line is JSON: first the arguments of `wandb.init`, then the readings, and last an exit code.
"""

import os
import sys

sys.path[:] = filter(None, sys.path)  # The working folder may hold a `wandb` of earlier runs, or the user's scripts.


def relay(folder: str, parent: int) -> None:
    import json
    import shutil
    import time

    try:
        import wandb
    except ImportError:
        raise RuntimeError(
            f"{sys.executable} lacks the package wandb; install it, or set BURNISH_PYTHON to a Python that has it"
        ) from None

    with open(os.path.join(folder, "lines"), "rb") as lines:

        def next_message() -> object:
            line = b""
            while True:
                is_orphan = os.getppid() != parent
                line += lines.readline()
                if line.endswith(b"\n"):
                    return json.loads(line)
                if is_orphan:
                    shutil.rmtree(folder, ignore_errors=True)
                    return 1
                time.sleep(0.1)

        run = wandb.init(**json.loads(lines.readline()), settings=wandb.Settings(console="off"))
        run.define_metric("train/global_step")
        run.define_metric("*", step_metric="train/global_step")
        while isinstance(message := next_message(), dict):
            run.log(message)
        run.finish(exit_code=int(bool(message)))


def main(folder: str, parent: int) -> int:
    os.setsid()  # Ctrl-C is for Burnish, which then has more to log.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # Nobody would see a request to log in.
    os.dup2(2, 1)
    try:
        relay(folder, parent)
    except Exception as error:
        with open(os.path.join(folder, "problem"), "w", encoding="utf-8") as problem:
            problem.write(str(error))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], int(sys.argv[2])))
