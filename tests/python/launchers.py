"""Starts the ranks of a training run, as mpirun and torchrun do for a user."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from program import PROGRAM

LIBRARIES = PROGRAM.parents[1] / "lib"
STAGES = [1, 2, 3]
TRAIN = [PROGRAM, "train", "run.yml"]
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "pml", "ob1"]
# The ranks talk through shared memory, by plain copies, which containers allow.
ON_ONE_MACHINE = [*MPIRUN, "--mca", "btl", "self,vader", "--mca", "btl_vader_single_copy_mechanism", "none"]

needs_mpi = pytest.mark.skipif(
    not (shutil.which("mpirun") and (LIBRARIES / "libburnish_mpi.so").exists()),
    reason="Open MPI is missing; run `scripts/install mpi`, and build again",
)


def mpirun(ranks, faults=""):
    """`faults` are those of tests/ranks/rank_faults.cpp."""
    preload = ["-x", f"LD_PRELOAD={LIBRARIES / 'libburnish_rank_faults.so'}", "-x", f"BURNISH_TEST_FAULTS={faults}"]
    return [*ON_ONE_MACHINE, "-n", str(ranks), *(preload if faults else [])]


def torchrun(ranks):
    place = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return [sys.executable, "-m", "torch.distributed.run", *place, f"--nproc-per-node={ranks}", "--no-python"]


def train(project, launcher, *options, status=0):
    command = [*launcher, *TRAIN, *map(str, options)]
    result = subprocess.run(command, capture_output=True, text=True, cwd=project.folder, timeout=300)
    assert result.returncode == status, result.stderr
    return result


@contextlib.contextmanager
def started(project, launcher, *options):
    command = [*launcher, *TRAIN, *map(str, options)]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=project.folder, text=True, **streams) as process:
        try:
            yield process
        finally:
            process.terminate()


# Between mpirun and the program, it leaves each rank's process id in pid-RANK, and its log in log-RANK too. mpirun
# kills all ranks when one fails, so it also holds back a failure until the others have had time to end by themselves.
RECORD = 'r=$OMPI_COMM_WORLD_RANK; "$@" 2> >(tee log-$r >&2) & echo $! > pid-$r; wait $! || { s=$?; sleep 1; exit $s; }'
RECORDED = ["bash", "-c", RECORD, "bash"]


def process_id(project, rank):
    return int((project.folder / f"pid-{rank}").read_text())


def is_running(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


class TwoMachines:
    """Network namespaces with names of their own, joined by one link. mpirun runs in the first, and reaches the second
    through a script in the place of ssh."""

    ADDRESSES = ("10.213.0.1", "10.213.0.2")

    def __init__(self, folder: Path):
        self.names = [f"burnish-{os.getpid()}-{side}" for side in "ab"]
        self.agent = folder / "agent"
        self.agent.write_text(f'#!/bin/sh\nshift\nexec {" ".join(self.enter(1))} sh -c "hostname second; $*"\n')
        self.agent.chmod(0o755)

    def enter(self, side):
        return ["ip", "netns", "exec", self.names[side], "unshare", "--uts"]

    def ip(self, side, *words):
        subprocess.run(["ip", "-n", self.names[side], *words], check=True)

    def make(self):
        for name in self.names:
            subprocess.run(["ip", "netns", "add", name], check=True, capture_output=True)
        self.ip(0, "link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns", self.names[1])
        for side, address in enumerate(self.ADDRESSES):
            self.ip(side, "address", "add", f"{address}/24", "dev", "wire")
            self.ip(side, "link", "set", "lo", "up")
            self.ip(side, "link", "set", "wire", "up")

    def remove(self):
        for name in self.names:
            found = subprocess.run(["ip", "netns", "pids", name], capture_output=True, text=True)
            for process in found.stdout.split():  # Such as mpirun's daemon beyond a link that was cut.
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(process), 9)
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)

    def launcher(self):
        options = ["--mca", "plm_rsh_agent", str(self.agent), "--mca", "btl", "self,tcp", "--mca", "rtc", "^hwloc"]
        places = ["--host", ",".join(self.ADDRESSES), "-x", f"MASTER_ADDR={self.ADDRESSES[0]}"]
        return [*self.enter(0), *MPIRUN, *options, *places, "-x", "BURNISH_DATA_CACHE", "-n", "2", *RECORDED]
