"""How rows with images become samples. The model's own processor is the judge of their tokens."""

import base64
import csv
import http.server
import json
import os
import shutil
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tiny_vision
import yaml
from program import burnish
from tiny_vision import chat, picture, save_picture

SIZES = {"a.png": (40, 24), "b.png": (17, 60), "c.png": (200, 90)}


def say(role, *parts):
    return {"role": role, "content": [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts]}


IMAGE = {"type": "image"}
ANSWER = {"role": "assistant", "content": "a cat"}


@pytest.fixture
def rows(project, vision_model):
    """A project for Qwen3-VL, with the pictures of SIZES."""
    for seed, (name, size) in enumerate(SIZES.items()):
        save_picture(project.folder / name, seed, *size)
    project.configure(vision_model("qwen3_vl"), sequence_len=512, dataset_prepared_path="cache")
    return project


def dump(project, rows=None, *options):
    if rows is not None:
        project.write_rows(rows)
    project.run("preprocess", "--dump=dump.jsonl", *options)
    return project.dumped()


def report(project, *options):
    result = project.run("preprocess", *options)
    return result.stdout + result.stderr


def refusal(project, rows, *options):
    project.write_rows(rows)
    return project.run("preprocess", *options, status=2).stderr


def judged(folder, messages, names):
    images = [picture(list(SIZES).index(name), *SIZES[name]) for name in names]
    return tiny_vision.inputs(folder, messages, images)["input_ids"][0].tolist()


def encoded(project, name):
    return base64.b64encode((project.folder / name).read_bytes()).decode()


@pytest.mark.parametrize("family", ["qwen3_vl", "qwen3_5", "gemma3", "gemma4", "gemma4_unified"])
def test_ids_are_the_processors_and_no_placeholder_is_a_label(rows, vision_model, family):
    folder = vision_model(family)
    chats = [
        (chat("what is it", "a cat"), ["a.png"]),
        (chat("only text", "yes", images=0), []),
        ([say("user", "first\n\n", IMAGE, "\nand", IMAGE, IMAGE), say("assistant", "two")], list(SIZES)),
        ([say("system", "be brief"), *chat("one", "1"), say("user", IMAGE), say("assistant", "2")], ["c.png", "a.png"]),
    ]
    rows.reconfigure(base_model=str(folder))
    samples = dump(rows, [{"messages": messages, "images": names} for messages, names in chats])
    ids = [sample["input_ids"] for sample in samples]
    assert ids == [judged(folder, messages, names) for messages, names in chats]

    tokenizer = tiny_vision.processor(folder).tokenizer
    trained = [tokenizer.decode([label for label in sample["labels"] if label >= 0]) for sample in samples]
    assert trained == ["a cat<end>", "yes<end>", "two<end>", "1<end>2<end>"]
    config = json.loads((folder / "config.json").read_text())
    placeholder = config.get("image_token_id", config.get("image_token_index"))
    for sample in dump(rows, None, "--train-on-inputs"):
        places = [one["first"] + i for one in sample.get("images", []) for i in range(one["rows"] * one["columns"])]
        assert places == [at for at, token in enumerate(sample["input_ids"]) if token == placeholder]
        assert placeholder not in sample["labels"]


def test_every_spelling_of_a_row_gives_the_same_sample(rows):
    text, path = encoded(rows, "a.png"), rows.folder / "a.png"
    uri = f"data:image/png;base64,{text}"
    plain = [{"role": "user", "content": "what is it"}, ANSWER]
    parts = [
        *({"type": "image", key: "a.png"} for key in ("path", "image", "url")),
        *({"type": "image", "image": value} for value in (str(path), path.as_uri(), uri, text)),
        {"type": "image", "base64": text},
        {"type": "image", "image": {"bytes": None, "path": "a.png"}},
        {"type": "image_url", "image_url": {"url": uri, "detail": "auto"}},
        {"type": "input_image", "image_url": uri},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": text}},
        {"image": "a.png"},
    ]
    gemini = {
        "role": "user",
        "parts": [{"inlineData": {"mimeType": "image/png", "data": text}}, {"text": "what is it"}],
    }
    spellings = [
        {"messages": chat("what is it", "a cat"), "images": ["a.png"]},
        {"messages": json.dumps(chat("what is it", "a cat")), "images": '["a.png"]'},
        {"messages": [say("user", IMAGE | {"index": 0, "text": None}, "what is it"), ANSWER], "image": "a.png"},
        {"messages": plain, "Image": uri, "file_name": "a.png", "cut_from": "gone.jpg"},
        {"messages": plain, "images": [{"bytes": text, "path": "gone.png"}]},
        {"messages": [plain[0] | {"images": [text]}, ANSWER]},
        {"messages": [gemini, ANSWER]},
        {"prompt": chat("what is it"), "completion": [ANSWER], "image": "a.png"},
        {
            "conversations": [{"from": "human", "value": "<image>what is it"}, {"from": "gpt", "value": "a cat"}],
            "image": "a.png",
        },
        {"messages": [say("user", parts[0], "what is it"), ANSWER], "image": "a.png"},
        *({"messages": [say("user", part, "what is it"), ANSWER]} for part in parts),
    ]
    samples = dump(rows, spellings)
    assert samples == [samples[0]] * len(spellings)
    assert samples[0]["input_ids"] == judged(rows.settings["base_model"], chat("what is it", "a cat"), ["a.png"])
    assert f"Images: {len(spellings)} in {len(spellings)} samples, 1 different" in report(rows)


def test_tables_give_their_images(rows):
    names = ["a.png", "b.png"]
    expected = dump(rows, [{"messages": chat("what is it", "a cat"), "images": [name]} for name in names])
    cells = [{"bytes": (rows.folder / "a.png").read_bytes(), "path": "gone.png"}, {"bytes": None, "path": "b.png"}]
    table = pa.Table.from_pylist([{"messages": chat("what is it", "a cat"), "images": [cell]} for cell in cells])
    pq.write_table(table, rows.folder / "data.parquet")
    assert dump(rows, None, "--datasets.0.path=data.parquet") == expected

    with open(rows.folder / "data.csv", "w", newline="") as file:
        csv.writer(file).writerows([["Photo", "Q", "A"], *([name, "what is it", "a cat"] for name in names)])
    entry = {"path": "data.csv", "type": "columns", "user": "{Q}", "assistant": "{A}"}
    rows.reconfigure(datasets=[entry])
    assert "data.csv:2: `Photo` holds an image" in rows.run("preprocess", status=2).stderr
    rows.reconfigure(datasets=[entry | {"field_images": "Photo"}])
    assert dump(rows) == expected
    rows.reconfigure(datasets=[entry | {"field_images": "Photo", "user": "{Q}{Photo}"}])
    after = [say("user", "what is it", IMAGE), ANSWER]
    assert dump(rows)[0]["input_ids"] == judged(rows.settings["base_model"], after, ["a.png"])


def test_parts_take_the_images_that_their_indices_number(rows):
    def row(indices, names):
        return {"messages": [say("user", *(IMAGE | {"index": i} for i in indices)), ANSWER], "images": names}

    turned, plain = dump(rows, [row([1, 0], ["a.png", "b.png"]), row([0, 0], ["b.png", "a.png"])])
    assert turned == plain


@pytest.mark.parametrize(
    ("family", "name"), [("qwen3_vl", "qwen2_vl"), ("qwen3_5", "qwen3_5"), ("gemma3", "gemma3"), ("gemma4", "gemma4")]
)
def test_a_named_template_writes_images(rows, vision_model, family, name):
    row = {"messages": [say("user", "see", IMAGE, "and", IMAGE), ANSWER], "images": ["a.png", "b.png"]}
    rows.reconfigure(base_model=str(vision_model(family)))
    (own,) = dump(rows, [row])
    entry = {"path": "data.jsonl", "type": "chat_template", "train_on_eos": "none"}
    rows.reconfigure(chat_template=name, datasets=[entry])
    (named,) = dump(rows)

    def stretch(sample):
        first, last = sample["images"]
        return sample["input_ids"][first["first"] - 2 : last["first"] + last["rows"] * last["columns"] + 1]

    assert stretch(named) == stretch(own)
    assert "for only 0 of the 2 images" in refusal(rows, [row], "--chat-template=chatml")


def test_a_row_at_fault_is_named_with_its_cause(rows):
    (rows.folder / "cut.png").write_bytes((rows.folder / "c.png").read_bytes()[:-400])
    good = {"messages": chat("q", "a"), "images": ["a.png"]}
    plain = [{"role": "user", "content": "<image> or <image>"}, ANSWER]
    for row, cause in [
        (good | {"images": ["gone.png"]}, "gone.png: cannot be read"),
        (good | {"images": ["cut.png"]}, "cut.png: "),
        (good | {"images": ["run.yml"]}, "run.yml: "),
        (good | {"images": [7]}, "no image"),
        (good | {"images": []}, "names no image"),
        (good | {"images": ["a.png", "b.png"]}, "`images` has 2 images"),
        (good | {"image": "b.png"}, "`image` is not read"),
        (good | {"after": "b.png"}, "`after` holds an image"),
        (good | {"messages": plain}, "2 <image> marks"),
        (good | {"messages": chat("is <|image_pad|> a token", "a")}, "holds <|image_pad|>"),
        (good | {"messages": [say("user", "q"), say("assistant", IMAGE)]}, "an answer with an image"),
        (good | {"messages": [say("user", IMAGE | {"path": "b.png"}), ANSWER]}, "have no place"),
        (good | {"messages": [say("user", IMAGE | {"max_pixels": 64}), ANSWER]}, "`processor_kwargs`"),
        ({"messages": chat("q", "a", images=257), "images": ["a.png"] * 257}, "may have 256 images"),
        ({"messages": plain, "photo": "a.png"}, "`field_images`"),
        ({"instruction": "q", "output": "a", "image": "a.png"}, "`type: columns`"),
        ({"input_ids": [5, 6, 7], "pixel_values": [[0.5]]}, "`pixel_values`"),
    ]:
        message = refusal(rows, [good, row])
        assert "data.jsonl:2: " in message and cause in message, message


def test_a_placeholders_name_in_a_text_brings_no_image(rows):
    (sample,) = dump(rows, [{"messages": chat("is <|image_pad|> or <image> a token", "yes", images=0)}])
    assert "images" not in sample


def test_a_model_that_cannot_see_refuses_images(rows, llama):
    rows.reconfigure(base_model=str(llama))
    plain = [{"role": "user", "content": "q"}, ANSWER]
    in_part = {"messages": [say("user", IMAGE | {"path": "a.png"}, "q"), ANSWER]}
    for row in (in_part, {"messages": plain, "image": "a.png"}):
        assert "data.jsonl:1: " in (message := refusal(rows, [row])) and "no vision tower" in message
    assert dump(rows, None, "--datasets.0.may_drop=[image]") == dump(rows, [{"messages": plain}])


def test_text_alone_needs_no_processor(rows):
    model = shutil.copytree(rows.settings["base_model"], rows.folder / "model")
    expected = dump(rows, [{"messages": chat("q", "a", images=0), "images": []}])
    (model / "preprocessor_config.json").write_text("{")
    assert dump(rows, None, "--base-model=model", "--dataset-prepared-path=other") == expected


def test_a_url_is_fetched_only_on_request(rows):
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def __init__(self, *given):
            super().__init__(*given, directory=rows.folder)

        def log_request(self, *_):
            asked.append(self.path)

    expected = dump(rows, [{"messages": chat("q", "a"), "images": ["a.png"]}])
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        row = {"messages": chat("q", "a"), "images": [f"http://127.0.0.1:{server.server_port}/a.png"]}
        assert "`allow_image_urls: true`" in refusal(rows, [row]) and not asked
        assert dump(rows, None, "--allow-image-urls") == dump(rows, None, "--allow-image-urls") == expected
        assert asked == ["/a.png"]
        server.shutdown()


def test_a_path_starts_beside_the_data_or_in_the_working_folder(rows):
    expected = dump(rows, [{"messages": chat("q", "a"), "images": ["a.png"]}])
    (rows.folder / "set").mkdir()
    shutil.move(rows.folder / "data.jsonl", rows.folder / "set")
    rows.reconfigure(datasets=[{"path": "set/data.jsonl"}])
    assert dump(rows) == expected
    shutil.copy(rows.folder / "b.png", rows.folder / "set/a.png")
    assert "another in the working folder" in rows.run("preprocess", status=2).stderr
    (rows.folder / "a.png").unlink()
    assert dump(rows)[0]["images"] != expected[0]["images"]


def test_no_sample_is_cut_through_an_image(rows):
    row = {"messages": chat("q", "a") + chat("again", "b"), "images": ["a.png", "c.png"]}
    (whole,) = dump(rows, [row])
    second = whole["images"][1]["first"]
    (cut,) = dump(rows, None, "--excess-length-strategy=truncate", f"--sequence-len={second + 3}")
    assert cut == {key: value[: 1 if key == "images" else second] for key, value in whole.items()}
    message = refusal(rows, [row], "--excess-length-strategy=truncate", "--sequence-len=12")
    assert "longer than sequence_len 12" in message and "`processor_kwargs`" in message


def test_the_cache_notices_what_changes_an_image(rows):
    model = shutil.copytree(rows.settings["base_model"], rows.folder / "model")
    shutil.copy(rows.folder / "a.png", rows.folder / "copy.png")
    rows.reconfigure(base_model="model")
    images = ["a.png", "copy.png", encoded(rows, "c.png")]
    first = dump(rows, [{"messages": chat("q", "a"), "images": [image]} for image in images])
    (entry,) = (rows.folder / "cache").iterdir()
    written = entry.stat().st_ino
    assert dump(rows) == first and entry.stat().st_ino == written

    before = (rows.folder / "copy.png").stat()
    shutil.copy(rows.folder / "b.png", rows.folder / "copy.png")
    os.utime(rows.folder / "copy.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert [new == old for new, old in zip(dump(rows), first, strict=True)] == [True, False, True]
    (rows.folder / "copy.png").unlink()
    assert "data.jsonl:2: copy.png" in rows.run("preprocess", status=2).stderr

    (inline,) = dump(rows, [{"messages": chat("q", "a"), "images": images[2:]}])
    (smaller,) = dump(rows, None, '--processor-kwargs={"max_pixels": 512}')
    settings = json.loads((model / "preprocessor_config.json").read_text())
    settings["size"]["longest_edge"] = 512
    (model / "preprocessor_config.json").write_text(json.dumps(settings))
    assert dump(rows) == [smaller] != [inline]


def test_image_size_comes_before_the_models_own_resize(rows):
    rows.write_rows([{"messages": chat("q", "a"), "images": ["c.png"]}])
    for size, grid in [("32", (4, 4)), ("[40, 16]", (2, 5))]:
        (image,) = dump(rows, None, f"--image-size={size}")[0]["images"]
        assert (image["rows"], image["columns"]) == grid


def test_samples_are_equal_only_if_their_images_are(rows):
    save_picture(rows.folder / "other.png", 9, *SIZES["a.png"])
    images = ["a.png", "other.png", encoded(rows, "a.png")]
    rows.write_rows([{"messages": chat("q", "a"), "images": [image]} for image in images])
    assert "Duplicates: 1 (data.jsonl:3 = data.jsonl:1)" in report(rows)
    (rows.folder / "data.jsonl").rename(rows.folder / "test.jsonl")
    rows.write_rows([{"messages": chat("q", "a"), "images": ["other.png"]}])
    rows.reconfigure(test_datasets=[{"path": "test.jsonl"}])
    assert "1 equal to a training sample (test.jsonl:2)" in report(rows)


def test_both_answers_of_a_pair_follow_the_images(rows):
    folder, worse = rows.settings["base_model"], {"role": "assistant", "content": "a dog in the rain"}
    question = chat("what is it")
    spellings = [
        {"prompt": question, "chosen": [ANSWER], "rejected": [worse], "images": ["a.png"]},
        {"chosen": [*question, ANSWER], "rejected": [*question, worse], "image": "a.png"},
        {"question": "what is it", "chosen": "a cat", "rejected": worse["content"], "image": "a.png"},
    ]
    rows.reconfigure(rl="dpo")
    pairs = dump(rows, spellings)
    assert pairs == [pairs[0]] * 3
    for side, answer in [("chosen", ANSWER), ("rejected", worse)]:
        assert pairs[0][side]["input_ids"] == judged(folder, [*question, answer], ["a.png"])
    assert pairs[0]["chosen"]["images"] == pairs[0]["rejected"]["images"]

    one, other = ([say("user", IMAGE | {"path": name}), ANSWER] for name in ("a.png", "b.png"))
    assert "data.jsonl:1: the two answers follow different images" in refusal(
        rows, [{"chosen": one, "rejected": other}]
    )
    labelled = [{"prompt": question, "completion": [worse], "label": False, "image": "a.png"}]
    assert dump(rows, labelled, "--rl=kto") == [{"rejected": pairs[0]["rejected"]}]


@pytest.mark.parametrize(
    ("row", "keys"),
    [
        ({"messages": chat("q", "a"), "images": ["a.png"]}, {}),
        ({"messages": chat("q", "a"), "photo": "a.png"}, {"type": "chat_template", "field_images": "photo"}),
        ({"prompt": "q", "completion": "a", "image": "a.png"}, {"user": "{prompt}", "assistant": "{completion}"}),
        ({"file_name": "a.png", "text": "a"}, {"user": "{file_name}", "assistant": "{text}"}),
        ({"prompt": "q", "chosen": "a", "rejected": "b", "image": "a.png"}, {"type": "chat_template.default"}),
    ],
)
def test_init_writes_a_config_that_sees_the_images(rows, row, keys):
    rows.write_rows([row] * 2)
    (rows.folder / "run.yml").unlink()
    burnish("init", rows.settings["base_model"], "data.jsonl", "--output=run.yml", "--device=cpu", cwd=rows.folder)
    assert yaml.safe_load((rows.folder / "run.yml").read_text())["datasets"][0].items() >= keys.items()
    assert "Images: 2 in 2 samples" in report(rows)


def test_a_plan_has_room_for_the_largest_image(rows):
    def peak(*names):
        rows.write_rows([{"messages": chat("q", "a", len(names)), "images": names}])
        return json.loads(rows.run("plan", "--json").stdout)["peak_bytes"]

    model = shutil.copytree(rows.settings["base_model"], rows.folder / "model")
    config = json.loads((model / "config.json").read_text())
    config["vision_config"]["intermediate_size"] = 16384  # So that the tower sets the peak, and not the decoder.
    (model / "config.json").write_text(json.dumps(config))
    rows.reconfigure(base_model="model", processor_kwargs={"max_pixels": 20000})
    assert peak() < peak("a.png") < peak("a.png", "c.png")


def test_a_packed_run_resumes_exactly_and_only_on_its_own_images(rows):
    names = [[], ["a.png"], ["b.png", "c.png"], [encoded(rows, "b.png")]] * 2
    rows.write_rows([{"messages": chat(f"q{i}", f"a{i}", len(some)), "images": some} for i, some in enumerate(names)])
    rows.reconfigure(sample_packing=True, sequence_len=96, max_steps=5, save_steps=2)
    rows.run("train")
    resume = ["--resume-from-checkpoint=out/checkpoint-2", "--output-dir=resumed"]
    rows.run("train", *resume)
    assert (rows.folder / "resumed/adapter_model.safetensors").read_bytes() == rows.adapter_bytes()
    save_picture(rows.folder / "a.png", 9, *SIZES["a.png"])
    assert "data" in rows.run("train", resume[0], "--output-dir=other", status=2).stderr
