"""Asked about images, `predict`, `inference` and `serve` answer as transformers does."""

import base64
import functools
import http.server
import io
import json
import re
import shutil
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import judge
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tiny_vision
import torch
from PIL import Image
from program import Project
from safetensors.torch import load_file, save_file
from test_predict import predict, write_lines
from test_serve import Served, serving
from tiny_vision import chat, picture
from transformers import RepetitionPenaltyLogitsProcessor

Folders = Callable[[str], Path]
COUNT = 5
PICTURES = [picture(0), picture(1), picture(2, 24, 56)]  # The first two differ only in their pixels.
QUESTION = "the Work and any copy of the License that You may"  # It fills a page after the image.

# Without a penalty, a random Gemma repeats the prompt's last token whatever it sees.
PENALTY = 2.0
PENALISED = ["--repetition-penalty", PENALTY]
ASKED = {"max_tokens": COUNT, "extra_body": {"repetition_penalty": PENALTY}}


@functools.cache
def loaded(folder: Path) -> torch.nn.Module:
    def penalise(_model, _args, given, output):
        output.logits[:, -1] = RepetitionPenaltyLogitsProcessor(PENALTY)(given["input_ids"], output.logits[:, -1])

    model = judge.load(folder)
    model.register_forward_hook(penalise, with_kwargs=True)
    return model


def shown(answer: str) -> str:
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda code: f"\\x{ord(code[0]):02x}", answer) + "\n"


def expected(folder: Path, messages: list[dict], images: list[int]) -> str:
    given = tiny_vision.inputs(folder, messages, [PICTURES[i] for i in images], prompt=True)
    tokens = tiny_vision.greedy(loaded(folder), given, COUNT)
    return tiny_vision.processor(folder).decode(tokens, skip_special_tokens=True)


@functools.cache
def answer_about(folder: Path, *images: int) -> str:
    return expected(folder, chat(QUESTION, images=len(images)), list(images))


def content(image: Image.Image, kind: str = "PNG") -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, kind)
    return buffer.getvalue()


def data_uri(data: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(data).decode()


def asking(*urls: str, text: str = QUESTION) -> list[dict]:
    parts = [{"type": "image_url", "image_url": {"url": url, "detail": "auto"}} for url in urls]
    return [{"role": "user", "content": [*parts, {"type": "text", "text": text}]}]


URIS = [data_uri(content(one)) for one in PICTURES]
CUT_SHORT = content(PICTURES[0])[:-900]


@pytest.fixture
def pictured(project: Project) -> Project:
    for i, one in enumerate(PICTURES):
        one.save(project.folder / f"{i}.png")
    (project.folder / "cut.png").write_bytes(CUT_SHORT)
    return project


def row_about(*images: int, answer: str | None = None) -> dict:
    return {"messages": chat(QUESTION, answer, len(images)), "images": [f"{i}.png" for i in images]}


def talk(project: Project, *options: object, typed: str = "") -> str:
    return project.run(
        "inference", "--max-new-tokens", COUNT, "--context", 256, *PENALISED, *options, typed=typed
    ).stdout


def reply(served: Served, messages: list[dict]) -> str:
    return served.chat(messages, **ASKED).choices[0].message.content


def refusal(served: Served, messages: list[dict]) -> str:
    answer = served.http.post("/chat/completions", json={"messages": messages, "stream": True})
    assert answer.status_code == 400
    return answer.json()["error"]["message"]


@pytest.mark.parametrize("family", tiny_vision.MODELS)
def test_each_command_answers_as_transformers_does(pictured: Project, vision_model: Folders, family: str) -> None:
    folder = vision_model(family)
    cases = [(0,), (1,), (), (0, 2), (0,)]
    answers = [answer_about(folder, *images) for images in cases]
    assert answers[0] != answers[1]
    pictured.write_rows([row_about(*images) for images in cases])
    pictured.configure(folder)
    assert [
        row["prediction"] for row in predict(pictured, "--input", "data.jsonl", *PENALISED, tokens=COUNT)[1]
    ] == answers
    assert talk(pictured, "--image", "0.png", "--image", "2.png", "--prompt", QUESTION) == shown(answers[3])
    with serving(pictured, "--context", 256) as served, ThreadPoolExecutor(5) as pool:
        assert list(pool.map(lambda images: reply(served, asking(*(URIS[i] for i in images))), cases)) == answers


def test_a_chat_takes_an_image_at_any_turn_and_remembers_it(pictured: Project, vision_model: Folders) -> None:
    folder = vision_model("qwen3_5")
    messages, images, printed = [], [], ""
    for text, new in [("any", []), ("the Work", [0]), ("You may", []), ("a copy", [2])]:
        messages += chat(text, images=len(new))
        images += new
        messages.append({"role": "assistant", "content": expected(folder, messages, images)})
        printed += shown(messages[-1]["content"])
    shutil.copy(pictured.folder / "2.png", pictured.folder / "a b.png")
    pictured.configure(folder)
    typed = f"any\n/image 0.png\nthe Work\nYou may\n/image a\\ b.png \na copy\n/image '1.png'\n/new\n{QUESTION}\n"
    assert talk(pictured, typed=typed) == printed + shown(answer_about(folder))


def test_a_result_with_an_adapted_tower_is_compared_and_evaluated(pictured: Project, vision_model: Folders) -> None:
    folder = vision_model("qwen3_vl")
    rows = [row_about(0, answer="a"), row_about(1, answer="the")]
    pictured.write_rows(rows)
    settings = {"learning_rate": 1e-2, "max_steps": 40, "save_strategy": "no", "finetune_vision_layers": True}
    write_lines(
        pictured.folder / "test.jsonl",
        [row | {"messages": chat("any", "a")} for row in rows[:1]] + [row_about(2, answer="a")],
    )
    pictured.configure(folder, test_datasets=[{"path": "test.jsonl"}], eval_answer_tokens=COUNT, **settings)
    pictured.run("train")
    assert pictured.logged("eval_exact_match")[-1] == predict(pictured, tokens=COUNT)[0]["exact_match"] > 0

    metrics, answered = predict(pictured, "--input", "data.jsonl", "--compare", *PENALISED, tokens=COUNT)
    assert metrics["exact_match"] == 1
    assert [row["base_prediction"] for row in answered] == [answer_about(folder, 0), answer_about(folder, 1)]
    first_line = talk(pictured, "--compare", typed=f"/image 1.png\n{QUESTION}\n").splitlines()[2]
    assert first_line.split()[-1] == "the"


def test_an_image_in_a_parquet_file_is_answered_and_written_as_base64(project: Project, vision_model: Folders) -> None:
    folder, data = vision_model("gemma3"), content(PICTURES[0])
    row = {"messages": chat(QUESTION), "images": [{"bytes": data, "path": "gone.png"}]}
    pq.write_table(pa.Table.from_pylist([row]), project.folder / "data.parquet")
    project.configure(folder, datasets=[{"path": "data.parquet"}])
    (answered,) = predict(project, "--input", "data.parquet", *PENALISED, tokens=COUNT)[1]
    assert answered["prediction"] == answer_about(folder, 0)
    assert answered["images"] == [{"bytes": base64.b64encode(data).decode(), "path": "gone.png"}]


def test_held_out_rows_on_one_line_are_told_apart_by_their_images(project: Project, vision_model: Folders) -> None:
    pairs = [[data_uri(content(picture(i))), URIS[0]] for i in range(12)]
    rows = [{"messages": chat("a", "b") * 2, "images": pair, "id": i} for i, pair in enumerate(pairs)]
    cut = {"sequence_len": 56, "excess_length_strategy": "truncate"}  # Within the second image.
    chosen = []
    for text in (json.dumps(rows), json.dumps(rows, indent=1)):
        (project.folder / "data.json").write_text(text)
        project.configure(vision_model("gemma3"), datasets=[{"path": "data.json"}], val_set_size=3, **cut)
        chosen.append([row["id"] for row in predict(project, tokens=1)[1]])
    assert chosen[0] == chosen[1] != [0, 1, 2]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["inference", "--image", "none.png"], "none.png"),
        (["inference", "--image", "cut.png"], "cut.png"),
        (["inference", "--image", "0.png", "--raw"], "has no place for an image"),
        (["inference", "--image", "0.png", "--context", 16], "take 16 tokens, so it does not fit in the context of 16"),
        (["predict", "--input", "broken.jsonl"], "broken.jsonl:2: cut.png"),
        (["predict", "--input", "data.jsonl", "--context", 50], "data.jsonl:1: the prompt's images take 32 tokens"),
    ],
)
def test_a_bad_image_is_refused_before_the_weights_are_read(
    pictured: Project, vision_model: Folders, words: list, message: str
) -> None:
    shutil.copytree(vision_model("gemma3"), pictured.folder / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    pictured.write_rows([row_about(0, 1)])
    write_lines(pictured.folder / "broken.jsonl", [row_about(0), row_about(0) | {"images": ["cut.png"]}])
    pictured.configure("model")
    assert message in pictured.run(*words, status=2).stderr


@pytest.fixture
def web() -> Iterator[tuple[str, list[str]]]:
    """A server on loopback that gives the first picture, and the paths that it was asked for."""
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(content(PICTURES[0]))

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}/0.png", asked
        server.shutdown()


def test_a_server_refuses_a_bad_image_and_goes_on(
    pictured: Project, vision_model: Folders, web: tuple[str, list[str]], monkeypatch: pytest.MonkeyPatch
) -> None:
    folder, (url, asked), file = vision_model("gemma3"), web, pictured.folder / "0.png"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    pictured.configure(folder, allow_image_urls=True)  # That is for the data.
    vast = data_uri(content(Image.new("1", (9000, 9000))))
    with serving(pictured, "--context", 256) as served:
        for urls, message in [
            ([URIS[0], data_uri(CUT_SHORT)], "image 2"),
            ([data_uri(b"no picture")], "image 1"),
            ([url], "serve with `image_urls`"),
            (URIS[:1] * 16, "take 256 tokens, so it does not fit in the context of 256; raise `context`"),
            (URIS[:1] * 65, "may have 64 images"),
            ([vast] * 2, "pixels in all"),
        ]:
            assert message in refusal(served, asking(*urls))
        for local in (str(file), file.as_uri(), "0.png"):
            there, absent = (refusal(served, asking(name)) for name in (local, local.replace("0.png", "9.png")))
            assert there == absent.replace("9.png", "0.png")
        assert "too long for the context" in refusal(served, asking(URIS[0], text="a" * 30000))
        assert served.http.post("/chat/completions", json={"messages": asking("a" * (32 << 20))}).status_code == 413
        assert asked == []

        padded = data_uri(content(PICTURES[0]) + bytes(5 << 20))  # More than any text may have.
        *chunks, last = served.chat(asking(padded), **ASKED, stream=True, stream_options={"include_usage": True})
        assert "".join(chunk.choices[0].delta.content for chunk in chunks) == answer_about(folder, 0)
        prompt = tiny_vision.inputs(folder, chat(QUESTION), PICTURES[:1], prompt=True)
        assert last.usage.prompt_tokens == prompt["input_ids"].numel()
    with serving(pictured, "--context", 256, "--image-urls") as served:
        assert reply(served, asking(url)) == answer_about(folder, 0) and asked == ["/0.png"]


def test_a_server_that_cannot_see_serves_text_and_says_why(
    project: Project, vision_model: Folders, llama: Path
) -> None:
    project.configure(llama)
    with serving(project, "--context", 64) as served:
        assert "no vision tower" in refusal(served, asking(data_uri(bytes(100_000))))
        assert "only text" not in served.log.read_text()

    folder = vision_model("qwen3_vl")
    weights = shutil.copytree(folder, project.folder / "blind") / "model.safetensors"
    save_file({name: one for name, one in load_file(weights).items() if "visual" not in name}, weights)
    too_large = {"processor_kwargs": {"max_pixels": 1 << 24}, "memory_limit": "300MiB"}
    for model, settings, cause in [("blind", {}, "visual"), (folder, too_large, "this run needs")]:
        project.configure(model, **settings)
        with serving(project, "--context", 30000, "--batch-size", 1) as served:
            assert reply(served, asking()) == answer_about(folder)
            assert cause in refusal(served, asking(URIS[0])) and "only text is served" in served.log.read_text()
