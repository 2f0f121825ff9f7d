"""Files that other programs wrote, the cache of tokenised data, and the report, through `burnish preprocess`."""

import bz2
import csv
import datetime
import decimal
import gzip
import json
import lzma
import os
import re
import resource
import shutil
import signal
import subprocess
import zipfile
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from program import PROGRAM, Project

ALPACA = [
    {"instruction": 'Say "é", twice', "input": None, "output": "é,\né"},
    {"instruction": "Add", "input": "007", "output": "NA"},
] * 200
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}:{{ m.content }}{{ m.tool_calls | tojson if m.tool_calls }}<end>{% endfor %}"
)


@pytest.fixture
def tokens(project, llama):
    def run(path, kind="alpaca", **changes):
        project.configure(llama, sequence_len=512, datasets=[{"path": path, "type": kind}], **changes)
        project.result = project.run("preprocess", "--dump", "dump.jsonl")
        return project.dumped()

    return run


def write_arrow(table, path, writer):
    with writer(path, table.schema) as file:
        file.write_table(table, max_chunksize=150)


def write_csv(table, path, encoding, dialect):
    with open(path, "w", newline="", encoding=encoding) as file:
        writer = csv.DictWriter(file, table.column_names, dialect=dialect)
        writer.writeheader()
        writer.writerows(table.to_pylist())


def write_workbook(table: pa.Table, path: Path) -> None:
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Rows")
    for cells in [table.column_names, *(list(row.values()) for row in table.to_pylist())]:
        sheet.append(cells)
    book.save(path)


def write_archive(table: pa.Table, path: Path) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("rows/b.json", json.dumps(table.to_pylist()[150:]))
        archive.writestr("rows/a.json", json.dumps(table.to_pylist()[:150]))
        archive.writestr("rows/README.md", "Not data")
        archive.writestr("__MACOSX/rows/._a.json", "Nor this")


def retyped(table, kind):
    return table.cast(pa.schema([(name, kind) for name in table.column_names]))


WRITERS = {
    "snappy.parquet": pq.write_table,
    "groups.parquet": lambda table, path: pq.write_table(table, path, compression="zstd", row_group_size=150),
    "large.parquet": lambda table, path: pq.write_table(retyped(table, pa.large_string()), path),
    "bytes.parquet": lambda table, path: pq.write_table(retyped(table, pa.binary()), path),
    "coded.parquet": lambda table, path: pq.write_table(retyped(table, pa.dictionary(pa.int32(), pa.string())), path),
    "parquet-without-extension": pq.write_table,
    "stream.arrow": lambda table, path: write_arrow(table, path, pa.ipc.new_stream),
    "file.arrow": lambda table, path: write_arrow(table, path, pa.ipc.new_file),
    "excel.csv": lambda table, path: write_csv(table, path, "utf-8-sig", "excel"),
    "unicode.txt": lambda table, path: write_csv(table, path, "utf-16", "excel-tab"),
    "book.xlsx": write_workbook,
    "rows.zip": write_archive,
    "excel.tsv": lambda table, path: write_csv(table, path, "utf-16", "excel-tab"),
    "array.json.gz": lambda table, path: path.write_bytes(gzip.compress(json.dumps(table.to_pylist()).encode())),
    "array.json.xz": lambda table, path: path.write_bytes(lzma.compress(json.dumps(table.to_pylist()).encode())),
    "array.json.bz2": lambda table, path: path.write_bytes(bz2.compress(json.dumps(table.to_pylist()).encode())),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_tokens_of_json_lines(project, tokens, name):
    project.write_rows(ALPACA)
    WRITERS[name](pa.Table.from_pylist(ALPACA), project.folder / name)
    assert tokens(name) == tokens("data.jsonl")
    assert len(project.dumped()) == len(ALPACA)


@pytest.mark.parametrize(("text", "encoding"), [("こんにちは", "shift_jis"), ("Zażółć", "windows-1250")])
def test_an_unmarked_encoding_must_be_named(project: Project, llama: Path, text: str, encoding: str) -> None:
    (project.folder / "clean.csv").write_text(f"text\n{text}\n")
    (project.folder / "old.csv").write_text(f"text\n{text}\n", encoding=encoding)
    project.configure(llama, datasets=[{"path": "old.csv"}])
    assert re.search("old.csv:2: not valid UTF-8.*`encoding: ", project.run("preprocess", status=2).stderr)
    project.configure(llama, datasets=[{"path": "old.csv", "encoding": encoding}, {"path": "clean.csv"}])
    project.run("preprocess", "--dump", "dump.jsonl")
    named, clean = project.dumped()
    assert named == clean


def test_a_workbooks_cells_read_as_they_are_shown(project: Project, llama: Path) -> None:
    book = openpyxl.Workbook()
    book.active.append(["Q", "A"])
    cells = [(4, "General"), (0.1 + 0.2, "General"), (0.25, "0%"), (7, "000"), (datetime.date(2024, 2, 1), "d/m/yy")]
    for value, style in cells:
        book.active.append(["q", value])
        book.active.cell(book.active.max_row, 2).number_format = style
    book.save(project.folder / "book.xlsx")
    entry = {"path": "book.xlsx", "type": "columns", "user": "{Q}", "assistant": "{A}"}
    project.configure(llama, datasets=[entry])
    shown = project.run("preprocess", "--debug").stdout
    assert re.findall(r"\[\[(.*)<end>", shown) == ["4", "0.3", "25%", "007", "2024-02-01"]

    book.copy_worksheet(book.active).append(["q", "=1+1"])
    book.save(project.folder / "book.xlsx")
    assert "book.xlsx:7: a formula has no stored result" in project.run("preprocess", status=2).stderr
    book["Sheet Copy"].delete_rows(3, 5)
    book.save(project.folder / "book.xlsx")
    assert "the sheets Sheet, Sheet Copy; set the data set's `name`" in project.run("preprocess", status=2).stderr
    assert "Data: 1 kept" in project.run("preprocess", "--datasets.0.name", "Sheet Copy").stdout


def test_a_workbooks_error_is_no_answer(project: Project, llama: Path) -> None:
    book = openpyxl.Workbook()
    for row in (["Q", "A"], ["x", "#N/A"], ["x", "y"]):
        book.active.append(row)
    book.save(project.folder / "book.xlsx")
    project.configure(llama, datasets=[{"path": "book.xlsx", "type": "columns", "user": "{Q}", "assistant": "{A}"}])
    assert "1 with nothing to train (book.xlsx:2)" in project.run("preprocess").stdout


def test_a_markdown_file_is_one_text(project: Project, llama: Path) -> None:
    (project.folder / "notes.md").write_bytes(b"# The Work\r\n\r\nIt is.\r\n")
    project.write_rows([{"text": "# The Work\n\nIt is."}])
    project.configure(llama, datasets=[{"path": "notes.md"}, {"path": "data.jsonl"}])
    project.run("preprocess", "--dump", "dump.jsonl")
    document, row = project.dumped()
    assert document == row


def test_parquets_shared_schema_does_not_reach_the_template(project, tokens):
    def chat(arguments):
        call = {"function": {"name": "f", "arguments": arguments}}
        return {"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "tool_calls": [call]}]}

    rows = [chat({"city": "Oslo", "days": [1, 2]}), chat({"exact": True, "ratio": 0.5})]
    project.write_rows(rows)
    unused = {"when": datetime.date(2020, 1, 2), "price": decimal.Decimal("1.50"), "digest": b"\xff\0"}
    pq.write_table(pa.Table.from_pylist([row | unused for row in rows]), project.folder / "data.parquet")
    options = {"kind": "chat_template", "chat_template_jinja": TEMPLATE}
    assert tokens("data.parquet", **options) == tokens("data.jsonl", **options)


def test_parquet_slices_and_faults(project, llama):
    path = project.folder / "data.parquet"
    pq.write_table(pa.table({"input_ids": [[1, mark] for mark in range(9)] + [[1, -5]]}), path)
    project.configure(llama, datasets=[{"path": "data.parquet", "split": "train[20%:40%]"}])
    project.run("preprocess", "--dump", "dump.jsonl")
    assert [sample["input_ids"] for sample in project.dumped()] == [[1, 2], [1, 3]]
    project.configure(llama, datasets=[{"path": "data.parquet"}])
    assert "data.parquet:10: `input_ids`" in project.run("preprocess", status=2).stderr
    path.write_bytes(path.read_bytes()[:-20])
    assert "data.parquet: cannot be read" in project.run("preprocess", status=2).stderr


def test_a_build_without_arrow_says_so_and_reads_the_rest(project, llama, tmp_path):
    (tmp_path / "bin").mkdir()
    command = [shutil.copy(PROGRAM, tmp_path / "bin"), "preprocess", "run.yml", "--dataset-prepared-path", "empty"]
    project.write_rows(ALPACA)
    pq.write_table(pa.Table.from_pylist(ALPACA), project.folder / "data.parquet")
    for path, status, said in (("data.jsonl", 0, "400 kept"), ("data.parquet", 2, "run scripts/arrow")):
        project.configure(llama, sequence_len=512, datasets=[{"path": path, "type": "alpaca"}])
        result = subprocess.run(command, cwd=project.folder, capture_output=True, text=True)
        assert result.returncode == status and said in result.stdout + result.stderr


def test_parquet_bytes_that_are_not_text_are_refused_where_they_are_read(project, llama):
    table = pa.table({"instruction": ["q"], "input": [b"caf\xe9"], "output": ["a"]})
    pq.write_table(table, project.folder / "data.parquet")
    project.configure(llama, datasets=[{"path": "data.parquet", "type": "alpaca"}])
    said = project.run("preprocess", status=2).stderr
    assert "data.parquet:1: `input`" in said and "not UTF-8" in said


def test_a_dump_never_overwrites_an_input(project, llama):
    project.write_rows(ALPACA[:2])
    (project.folder / "held").mkdir()
    shutil.copy(project.folder / "data.jsonl", project.folder / "held/test.jsonl")
    (project.folder / "link").symlink_to("data.jsonl")
    project.configure(llama, sequence_len=512, test_datasets=[{"path": "held"}])
    for path in ("run.yml", "./data.jsonl", "link", "held/test.jsonl"):
        before = (project.folder / path).read_bytes()
        assert "would overwrite" in project.run("preprocess", "--dump", path, status=2).stderr
        assert (project.folder / path).read_bytes() == before
    for path in ("held", "new/", "data.jsonl/a/b"):
        said = project.run("preprocess", "--dump", path, status=2).stderr
        assert "a folder" in said and "recognised" not in said


def test_a_file_found_only_in_the_working_folder_is_noticed(project, llama):
    project.write_rows(ALPACA[:2])
    (project.folder / "v2").mkdir()
    project.configure(llama, sequence_len=512, datasets=[{"path": "v2", "data_files": "data.jsonl"}])
    assert "there is no v2/data.jsonl" in project.run("preprocess").stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_cloned_data_sets_card_is_read(project, llama, encoding):
    folder = project.folder / "clone"
    folder.mkdir()
    for name in "ab":
        (folder / f"{name}.txt").write_text(name)
    card = "---\r\nconfigs:\r\n- config_name: second\r\n  data_files: b.txt\r\n---\r\n# Title: [\r\n"
    (folder / "README.md").write_text(card, encoding=encoding)
    project.configure(llama, datasets=[{"path": "clone", "name": "second", "type": "completion"}])
    shown = project.run("preprocess", "--debug").stdout
    assert "clone/b.txt:1" in shown and "1 kept" in shown


def test_model_files_and_config_as_windows_saves_them(project, tokens, llama):
    project.write_rows(ALPACA[:2])
    expected = tokens("data.jsonl")
    model = shutil.copytree(llama, project.folder / "model")
    for file in model.glob("*.json"):
        file.write_text(file.read_text(), encoding="utf-16")
    config = project.folder / "run.yml"
    text = "# café\n" + config.read_text()
    for encoding in ("utf-8-sig", "utf-16"):
        config.write_text(text, encoding=encoding, newline="\r\n")
        project.run("preprocess", "--base-model", "model", "--dump", "dump.jsonl")
        assert project.dumped() == expected


def test_a_config_pasted_from_a_page_gives_the_clean_ones_plan(project, llama):
    project.configure(llama)
    config = project.folder / "run.yml"
    clean, expected = config.read_text(), project.run("plan").stdout
    for text in (f"```yaml\n{clean}```", clean.replace("lora_r: ", "lora_r:\xa0")):
        config.write_text(text)
        assert project.run("plan").stdout == expected


def test_a_full_disk_under_the_cache_is_a_notice(project, llama):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    project.write_rows(ALPACA)
    data = [{"path": "data.jsonl", "type": "alpaca"}]
    project.configure(llama, sequence_len=512, datasets=data, dataset_prepared_path="prepared")
    command = [PROGRAM, "preprocess", "run.yml"]
    result = subprocess.run(command, cwd=project.folder, capture_output=True, text=True, preexec_fn=limit_file_size)
    assert "400 kept" in result.stdout and "is not kept for the next run" in result.stderr
    assert not os.listdir(project.folder / "prepared")
    project.run("preprocess")
    assert len(os.listdir(project.folder / "prepared")) == 1


def test_the_size_of_the_data_does_not_enter_the_memory_plan(project, llama):
    def planned_mebibytes(rows):
        row = {"input_ids": [1, 2, 3], "labels": [1, 2, 3], "unused": "x" * 500_000}
        project.write_rows([row] * rows)
        project.configure(llama, max_steps=1, dataset_exact_deduplication=True)
        shutil.rmtree(project.output, ignore_errors=True)
        return int(re.search(r"Memory: (\d+) MiB", project.run("train").stderr)[1])

    assert planned_mebibytes(300) <= planned_mebibytes(1) + 64  # Of 143 MiB.


def test_the_report_and_deduplication(project, tokens):
    project.write_rows(ALPACA[:4])
    test_data = [{"path": "data.jsonl", "type": "alpaca", "split": "train[:1]"}]
    assert len(tokens("data.jsonl", test_datasets=test_data)) == 4
    assert "Duplicates: 2 (data.jsonl:3 = data.jsonl:1, data.jsonl:4 = data.jsonl:2)" in project.result.stdout
    assert "also trained on: 1 (data.jsonl:1 = data.jsonl:1)" in project.result.stdout
    assert "Stop token: trained\n  4 end with <end>\n" in project.result.stdout
    assert len(tokens("data.jsonl", dataset_exact_deduplication=True)) == 2
    assert "2 equal to an earlier sample (data.jsonl:3, data.jsonl:4)" in project.result.stdout


def test_data_cannot_send_control_codes_to_the_terminal(project, llama):
    codes = "\x1b]0;title\x07\x9b2J\r\x08"
    for row, status in (({"text": "a" + codes}, 0), ({codes: "a"}, 2)):
        project.write_rows([row])
        project.configure(llama, datasets=[{"path": "data.jsonl", "type": "completion"}])
        result = project.run("preprocess", "--debug", status=status)
        assert r"\x1b]0;title\x07\x9b2J\x0d\x08" in result.stdout + result.stderr
