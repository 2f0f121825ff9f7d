"""Long rows, many files, and files that change while they are read."""

import json
import os
import resource
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest
import tiny_models
from program import PROGRAM, Project


def test_without_sequence_len_a_sample_is_kept_if_the_model_can_take_it(project: Project, llama: Path) -> None:
    model = shutil.copytree(llama, project.folder / "model")
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 700}))
    project.write_rows([{"input_ids": [5] * length} for length in (600, 100, 800)])
    project.configure(model, sequence_len=None, sample_packing=True, save_steps=1)
    assert "2 kept, 1 dropped" in project.run("train").stderr
    project.run("train", "--resume-from-checkpoint=out/checkpoint-1", "--output-dir=resumed")
    assert (project.folder / "resumed/adapter_model.safetensors").read_bytes() == project.adapter_bytes()


def test_a_huge_row_is_tokenised_within_the_memory_limit(project: Project, llama: Path) -> None:
    prose = " ".join(tiny_models.paragraphs())
    project.write_rows([{"text": prose * (12_000_000 // len(prose))}])
    project.configure(llama, memory_limit="200MiB", max_steps=1, dataset_prepared_path="prepared")
    for output in ("first", "cached"):
        # The shell keeps this process's own peak, which a child inherits, out of the figure.
        command = f'"{PROGRAM}" train run.yml --output-dir {output} 2> log & pid=$!; '
        command += "while grep VmHWM /proc/$pid/status; do sleep 0.05; done; wait $pid"
        result = subprocess.run(["sh", "-c", command], cwd=project.folder, capture_output=True, text=True)
        assert result.returncode == 0, (project.folder / "log").read_text()
        assert 10 < max(int(line.split()[1]) for line in result.stdout.splitlines()) / 1024 < 200
    assert (
        "above `memory_limit`" in project.run("preprocess", "--memory-limit=99MiB", "--sequence-len=9", status=2).stderr
    )


def test_more_files_than_can_be_mapped_give_one_notice(project: Project, llama: Path) -> None:
    (project.folder / "rows").mkdir()
    for number in range(70_000):
        (project.folder / f"rows/{number:05}.csv").write_text("A title\nid,text\n1,the Work\n")
    project.configure(llama, datasets=[{"path": "rows", "type": "completion"}])
    result = project.run("preprocess")
    shutil.rmtree(project.folder / "rows")
    assert "70000 kept" in result.stdout
    assert "rows/00000.csv:2 and 69999 more: this line is the header" in result.stderr


def many_entries(project: Project, model: Path, count: int) -> None:
    entries: dict[str, list[dict[str, str]]] = {"datasets": [], "test_datasets": []}
    for key, listed in entries.items():
        for number in range(count):
            (project.folder / f"{key}-{number}.txt").write_text(f"{key}: {number} of {count}")
            listed.append({"path": f"{key}-{number}.txt", "type": "completion"})
    project.configure(model, **entries)


def many_calls(project: Project, model: Path, count: int) -> None:
    calls = [{"function": {"name": "tide", "arguments": {"day": number}}} for number in range(20 * count)]
    project.write_rows([{"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "tool_calls": calls}]}])
    template = (
        "{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}{{ c | tojson }}{% endfor %}<end>{% endfor %}"
    )
    project.configure(model, chat_template_jinja=template, excess_length_strategy="truncate")


def many_notices(project: Project, model: Path, count: int) -> None:
    (project.folder / f"rows-{count}").mkdir()
    for number in range(5 * count):
        (project.folder / f"rows-{count}/{number}.csv").write_text("A title\nid,text\n1,the Work\n")
    project.configure(model, datasets=[{"path": f"rows-{count}", "type": "completion"}])


# Ten times the input takes up to ten times as long, or a hundred if the cost is quadratic. A config has room for so few
# entries that the program's start halves their ratio.
@pytest.mark.parametrize(("write", "bound"), [(many_entries, 11), (many_calls, 22), (many_notices, 22)])
def test_the_cost_grows_linearly(
    project: Project, llama: Path, write: Callable[[Project, Path, int], None], bound: int
) -> None:
    def cpu_seconds(count: int) -> float:
        write(project, llama, count)
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        project.run("preprocess")
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    assert cpu_seconds(1500) < bound * cpu_seconds(150)


def test_a_cache_entry_that_is_cut_in_use_is_an_error_and_the_run_resumes(project: Project, llama: Path) -> None:
    project.write_rows([{"input_ids": [5 + number % 400] * 100} for number in range(25_000)])  # Too large to be copied.
    project.configure(llama, max_steps=300, save_steps=1, dataset_prepared_path="prepared")
    with project.start() as process:
        while not (project.output / "checkpoint-2").exists():
            assert process.stderr.readline()
        os.truncate(next((project.folder / "prepared").iterdir()), 0)
        assert ".samples: was cut short" in process.stderr.read()
        assert process.wait() == 2
    said = project.run("train", "--auto-resume-from-checkpoints", "--save-steps=300").stderr
    assert "is damaged, so the data is tokenised again" in said and "Resuming from" in said


def test_the_output_folder_may_lie_in_the_data_folder(project: Project, llama: Path) -> None:
    project.write_rows(tiny_models.token_rows(4))
    project.configure(llama, datasets=[{"path": "."}], save_steps=2)
    project.run("train")
    finished = project.adapter_bytes()
    assert "Data: 4 kept" in project.run("train", "--resume-from-checkpoint=out/checkpoint-2").stderr
    assert project.adapter_bytes() == finished
