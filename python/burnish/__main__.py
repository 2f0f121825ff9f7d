"""The `burnish` command of a wheel. It starts the program, which lies in this folder with its modules."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    program = Path(__file__).parent / "bin" / "burnish"
    os.execv(program, [str(program), *sys.argv[1:]])


if __name__ == "__main__":
    main()
