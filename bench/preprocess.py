"""Times `burnish preprocess` on made-up data of several sizes, and the `tokenizers` library on the same text.

python bench/preprocess.py MODEL_FOLDER --chat 100 1000 --text 20
"""

import argparse
import json
import os
import random
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

from tokenizers import Tokenizer

PROGRAM = Path(__file__).resolve().parents[1] / "build" / "bin" / "burnish"


def passages() -> Iterator[str]:
    """Stretches of Python's reference manual, of 100 to 1,500 characters."""
    manual = re.sub(" +", " ", "\n".join(topics.values()))
    generator = random.Random(0)
    while True:
        start = generator.randrange(len(manual) - 1500)
        yield manual[start : start + generator.randint(100, 1500)]


def write_data(folder: Path, model: Path, kind: str, megabytes: int) -> None:
    texts = passages()
    with open(folder / "data.jsonl", "w") as file:
        written = 0
        while written < megabytes * 10**6:
            chat = [{"role": role, "content": next(texts)} for role in ("user", "assistant")]
            row = {"messages": chat} if kind == "chat_template" else {"text": chat[0]["content"]}
            written += file.write(json.dumps(row) + "\n")
    config = {
        "base_model": str(model.resolve()),
        "datasets": [{"path": "data.jsonl", "type": kind}],
        "dataset_prepared_path": "prepared",
        "sequence_len": 2048,
        "sample_packing": True,
    }
    (folder / "run.yml").write_text(json.dumps(config))


def time_burnish(folder: Path) -> str:
    """The heap is the most anonymous memory seen, looking every 20 ms. Resident memory includes mapped files."""
    start = time.perf_counter()
    process = subprocess.Popen([PROGRAM, "preprocess", "run.yml"], cwd=folder, stdout=subprocess.PIPE, text=True)
    heap = 0
    while (result := os.wait4(process.pid, os.WNOHANG))[0] == 0:
        found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
        heap = max(heap, int(found[1]) if found else 0)
        time.sleep(0.02)
    wall, (_, status, usage) = time.perf_counter() - start, result
    assert status == 0 and process.stdout
    times = f"wall {wall:.2f} s, CPU {usage.ru_utime + usage.ru_stime:.2f} s"
    return f"{times}, heap {heap >> 10} MiB, resident {usage.ru_maxrss >> 10} MiB; {process.stdout.readline().strip()}"


def time_library(folder: Path, model: Path) -> Iterator[str]:
    """Only the call is timed, not loading the tokenizer or reading the file."""
    texts = [json.loads(line)["text"] for line in (folder / "data.jsonl").read_text().splitlines()]
    for method in ("encode_batch", "encode_batch_fast"):
        tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
        start, start_cpu = time.perf_counter(), time.process_time()
        encodings = getattr(tokenizer, method)(texts)
        wall, cpu = time.perf_counter() - start, time.process_time() - start_cpu
        yield f"{method}: wall {wall:.2f} s, CPU {cpu:.2f} s; {sum(map(len, encodings))} tokens"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--chat", type=int, nargs="*", default=[], metavar="MB")
    parser.add_argument("--text", type=int, nargs="*", default=[], metavar="MB")
    arguments = parser.parse_args()
    for kind, sizes in (("chat_template", arguments.chat), ("completion", arguments.text)):
        for megabytes in sizes:
            with tempfile.TemporaryDirectory() as name:
                folder = Path(name)
                write_data(folder, arguments.model, kind, megabytes)
                for run in ("first run", "from the cache"):
                    print(f"{kind}, {megabytes} MB, {run}: {time_burnish(folder)}", flush=True)
                if kind == "completion":
                    print(*time_library(folder, arguments.model), sep="\n", flush=True)


if __name__ == "__main__":
    main()
