"""Images from Python: the processor, a loop of one's own, and the trainers."""

import io
import json
import pickle
import subprocess
import sys

import burnish
import datasets
import judge
import numpy as np
import pytest
import tiny_vision
import torch
from burnish import (
    DPOTrainer,
    FastModel,
    FastVisionModel,
    GRPOTrainer,
    InputError,
    SFTTrainer,
    UnslothVisionDataCollator,
    train_on_responses_only,
)
from PIL import Image
from program import PACKAGES
from safetensors.torch import load_file
from tiny_vision import chat, picture

PICTURES = [picture(0), picture(1, 24, 40), picture(2, 16, 16), picture(3)]
STEPS = {"max_steps": 2, "logging_steps": 1, "learning_rate": 1e-2, "disable_tqdm": True}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def qwen(vision_model):
    return vision_model("qwen3_vl")


def opened(folder, **settings):
    return FastVisionModel.from_pretrained(folder, 256, "float32", load_in_4bit=False, device="cpu", **settings)


def adapted(folder, **arguments):
    model, processor = opened(folder)
    return FastVisionModel.get_peft_model(model, r=4, **arguments), processor


def with_image(messages, image):
    """As Unsloth's rows have it."""
    messages[0]["content"][0] = {"type": "image", "image": image}
    return messages


def file_of(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def logits_of(model, inputs):
    return model.logits(inputs["input_ids"][0], inputs["pixel_values"])


def assert_as_in_transformers(model, processor, folder, adapter=None):
    messages = chat("What differs?", images=2)
    inputs = processor(PICTURES[:2], processor.apply_chat_template(messages, add_generation_prompt=True))
    given = tiny_vision.inputs(folder, messages, PICTURES[:2], prompt=True)
    assert inputs.input_ids.tolist() == given["input_ids"].tolist()
    other = judge.load(folder, adapter)
    with torch.no_grad():
        np.testing.assert_allclose(logits_of(model, inputs), tiny_vision.logits(other, given), atol=2e-4)
    answer = model.generate(**inputs.to("cuda"), max_new_tokens=4)[0, inputs.input_ids.shape[1] :]
    assert answer.tolist() == tiny_vision.greedy(other, given, 4)


@pytest.mark.parametrize("name", ["qwen3_vl", "gemma3", "gemma4"])
def test_a_notebooks_calls_give_what_transformers_does_before_and_after_training(vision_model, name):
    folder = vision_model(name)
    model, processor = adapted(folder, finetune_vision_layers=True, target_modules="all-linear")
    assert_as_in_transformers(model, processor, folder)
    rows = [{"messages": with_image(chat("What is it?", f"Wave {i}."), one)} for i, one in enumerate(PICTURES)]
    rows.append({"messages": chat("And without?", "Nothing.", images=0)})
    trainer = SFTTrainer(
        model,
        burnish.SFTConfig(dataset_text_field="", dataset_kwargs={"skip_prepare_dataset": True}, **STEPS),
        UnslothVisionDataCollator(model, processor),
        rows,
        processing_class=processor,
    )
    loss = trainer.evaluate(rows)["eval_loss"]
    trainer.train()
    assert trainer.state.log_history[0]["loss"] == pytest.approx(loss, rel=1e-4)
    saved = load_file("outputs/adapter_model.safetensors")
    assert any("vis" in key and "lora_B" in key and one.any() for key, one in saved.items())
    assert_as_in_transformers(model, processor, folder, "outputs")


def test_a_result_is_opened_again_and_merged_with_its_tower(qwen):
    model, processor = adapted(qwen, finetune_vision_layers=True)
    model.fit([{"messages": chat("What?", "A wave."), "image": PICTURES[0]}], max_steps=2, learning_rate=1e-2)
    inputs = processor(PICTURES[0], chat("What?"))
    model.save_pretrained("saved")
    processor.save_pretrained("saved")
    model.save_pretrained_merged("merged", processor)
    for folder in ("saved", "merged"):
        other, own = opened(folder)
        np.testing.assert_allclose(
            logits_of(other, own(PICTURES[0], chat("What?"))), logits_of(model, inputs), atol=2e-4
        )


def test_a_gguf_export_has_the_projector(vision_model, tmp_path):
    model, processor = adapted(vision_model("gemma3"), finetune_vision_layers=True)
    model.fit([{"messages": chat("What?", "A wave."), "image": PICTURES[0]}], max_steps=1)
    model.save_pretrained_gguf("gguf", processor)
    assert (tmp_path / "gguf" / "mmproj-model.gguf").read_bytes().startswith(b"GGUF")


def test_every_form_of_an_image_is_the_same_image(qwen, tmp_path):
    model, processor = opened(qwen)
    image = PICTURES[0]
    image.save("one.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    sideways = Image.open(io.BytesIO(file_of(image.transpose(Image.Transpose.ROTATE_90), exif=exif)))
    expected = logits_of(model, processor(image, chat("What?")))
    for form in ("one.png", tmp_path / "one.png", file_of(image), np.asarray(image), sideways, image.convert("RGBA")):
        inputs = processor.tokenizer.apply_chat_template(
            with_image(chat("What?"), form), add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
        assert np.array_equal(logits_of(model, inputs), expected)
    assert not np.allclose(logits_of(model, processor(PICTURES[3], chat("What?"))), expected, atol=1e-2)


def test_a_batch_answers_as_its_prompts_do_alone(qwen):
    model, processor = opened(qwen)
    chats = [chat("One?"), chat("None?", images=0), chat("Two?", images=2)]
    texts = processor.apply_chat_template(chats, add_generation_prompt=True)
    images = [PICTURES[:1], [], PICTURES[1:3]]
    alone = [model.generate(**processor(*one), max_new_tokens=3)[0, -3:] for one in zip(images, texts, strict=True)]
    for given in (images, PICTURES[:3]):
        inputs = processor(text=texts, images=given, padding=True, return_tensors="pt")
        assert np.array_equal(model.generate(**inputs, max_new_tokens=3)[:, -3:], alone)
    text = processor.decode(alone[0], skip_special_tokens=True)
    assert model.answer([with_image(chat("One?"), PICTURES[0])], max_new_tokens=3) == [text]
    request = {"prompt": texts[0], "multi_modal_data": {"image": PICTURES[0]}}
    [output] = model.fast_generate(request, burnish.SamplingParams(max_tokens=3, temperature=0))
    assert output.outputs[0].text == text
    assert pickle.loads(pickle.dumps(processor)).apply_chat_template(chats[0]) == processor.apply_chat_template(
        chats[0]
    )


def test_a_loop_keeps_its_gradients_and_optimizer_when_images_come(qwen):
    rows = [{"messages": chat("None?", "No.", images=0)}]
    rows += [{"messages": chat("What?", "A wave."), "images": [one]} for one in (PICTURES[2], PICTURES[0])]
    results = []
    for is_warned in (False, True):
        model, processor = adapted(qwen)
        text, small, large = processor.encode_rows(rows)
        if is_warned:
            model.loss(large)
        for batch in ([text], [text, small], [small, large]):
            for sample in batch:
                model.loss_and_backward(sample)
            model.step(1e-2)
        results.append(model.parameters())
    for name, values in results[0].items():
        np.testing.assert_allclose(values, results[1][name], atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, {"text attn", "text mlp"}),
        ({"finetune_vision_layers": True, "finetune_mlp_modules": False}, {"text attn", "tower attn"}),
        ({"finetune_vision_layers": True, "finetune_attention_modules": False}, {"text mlp", "tower mlp"}),
        ({"finetune_vision_layers": True, "finetune_language_layers": False}, {"tower attn", "tower mlp", "tower"}),
        (
            {"finetune_vision_layers": True, "finetune_language_layers": False, "target_modules": ["qkv"]},
            {"tower attn"},
        ),
    ],
)
def test_the_switches_choose_the_modules(qwen, arguments, expected):
    def kind_of(name):
        return ("tower" if "visual" in name else "text") + "".join(f" {x}" for x in ("attn", "mlp") if f"{x}." in name)

    assert set(map(kind_of, adapted(qwen, **arguments)[0]._native.parameter_names())) == expected


def test_a_dataset_trains_as_a_list_does_and_only_on_answers_if_asked(qwen):
    rows = [{"messages": chat("What?", f"Wave {i}."), "images": [one]} for i, one in enumerate(PICTURES)]
    kinds = zip(rows, ("PNG", "BMP", "PNG", "PNG"), strict=True)
    stored = [row | {"images": [{"bytes": file_of(row["images"][0], kind), "path": None}]} for row, kind in kinds]
    dataset = datasets.Dataset.from_list(stored).cast_column("images", datasets.List(datasets.Image()))
    losses = []
    for number, given in enumerate((rows, dataset)):
        model, processor = adapted(qwen)
        trainer = train_on_responses_only(SFTTrainer(model, train_dataset=given, output_dir=f"run{number}", **STEPS))
        assert processor.decode([one for one in trainer.train_dataset[1]["labels"] if one >= 0]) == "Wave 1.<end>"
        loss = trainer.evaluate(given)["eval_loss"]
        trainer.train()
        losses.append([entry["loss"] for entry in trainer.state.log_history[:2]])
        assert losses[-1][0] == pytest.approx(loss, rel=1e-4)
    assert losses[0] == losses[1]


def test_preferences_learn_what_only_the_image_tells(qwen):
    def answer(text):
        return [{"role": "assistant", "content": text}]

    sides = [(PICTURES[0], "Red.", "Blue."), (PICTURES[3], "Blue.", "Red.")]
    rows = [{"prompt": chat("Which?"), "images": [x], "chosen": answer(a), "rejected": answer(b)} for x, a, b in sides]
    model, processor = adapted(qwen)
    trainer = DPOTrainer(model, train_dataset=rows, processing_class=processor, **STEPS | {"max_steps": 8})
    trainer.train()
    assert trainer.state.log_history[7]["rewards/accuracies"] == 1  # Without the images, the two rows would cancel.


def test_grpo_samples_and_learns_with_the_images_and_resumes_within_a_batch(qwen):
    rows = [{"prompt": chat("What?"), "image": one, "number": i} for i, one in enumerate(PICTURES)]
    first = {}

    def reward(completion_ids, image, number, **_):
        assert all(one.tobytes() == PICTURES[i].tobytes() for one, i in zip(image, number, strict=True))
        first.setdefault("ids", dict(zip(number, completion_ids, strict=True)))
        return [sum(ids) % 5 for ids in completion_ids]

    def train(resumed=None, **arguments):
        sizes = {"per_device_train_batch_size": 4, "steps_per_generation": 2, "max_completion_length": 3}
        trainer = GRPOTrainer(adapted(qwen)[0], reward, None, rows, num_generations=2, **sizes, **STEPS, **arguments)
        trainer.train(resumed)
        return trainer

    train(top_k=1, output_dir="greedy")
    model, processor = opened(qwen)
    for number, ids in first["ids"].items():
        assert (
            model.generate(**processor(PICTURES[number], chat("What?")), max_new_tokens=3)[0, -len(ids) :].tolist()
            == ids
        )
    whole = train(save_steps=1)
    assert whole.state.log_history[0]["sampling/sampling_logp_difference/max"] < 1e-4
    resumed = train("outputs/checkpoint-1", save_steps=1, output_dir="resumed").model.parameters()
    assert all(np.array_equal(resumed[name], one) and one.any() for name, one in whole.model.parameters().items())


def test_what_would_lose_an_image_is_refused(qwen, vision_model, llama):
    model, processor = adapted(qwen)
    text = processor.apply_chat_template(chat("What?"), add_generation_prompt=True)
    inputs = processor(PICTURES[0], text)
    rows = [{"messages": chat("What?", "A wave."), "image": PICTURES[0]}]
    captions = [{"text": "A wave.", "image": PICTURES[0]}]
    other = opened(qwen, processor_kwargs={"max_pixels": 1024})[0]
    for act, message in [
        (lambda: processor(PICTURES[:2], text), "`images` has 2, but the text has"),
        (lambda: processor(b"no picture", text), "image 1"),
        (lambda: processor("missing.png", text), "missing.png"),
        (lambda: processor("http://127.0.0.1:1/a.png", text), "allow_image_urls=True"),
        (lambda: processor(np.zeros((3, 8, 8)), text), "give uint8"),
        (lambda: processor(PICTURES[0], text, audio=[0]), "`audio` is not supported"),
        (lambda: processor(PICTURES[0], text, do_resize=False), "`do_resize` is not supported"),
        (lambda: processor(PICTURES[0], text, truncation=True, max_length=9), "would cut an image"),
        (lambda: processor.apply_chat_template(chat("What?"), tokenize=True), "names none"),
        (lambda: model.generate(inputs.input_ids), "`pixel_values` is missing"),
        (lambda: model.generate(inputs.input_ids[:, :9], pixel_values=inputs.pixel_values), "other placeholders"),
        (lambda: model.generate(inputs.input_ids, pixel_values=np.zeros(3)), "must be those that Burnish's"),
        (lambda: other.generate(**inputs), "prepared for another model"),
        (lambda: SFTTrainer(model, train_dataset=captions).train(), "row 1: it has an image"),
        (lambda: SFTTrainer(model, None, UnslothVisionDataCollator(), captions), "rows need `messages`"),
        (lambda: UnslothVisionDataCollator(model, processor, resize=512), "`resize` 512 is not supported"),
        (lambda: model.fit([rows[0] | {"image": b"no picture"}]), "row 1 of `data`: a cell holds bytes"),
        (lambda: adapted(qwen, finetune_language_layers=False), "leaves nothing to train"),
        (lambda: opened(llama)[1]("What?", images=PICTURES[0]), "has no vision tower"),
        (
            lambda: GRPOTrainer(
                model, "length", None, [{"prompt": chat("?"), "image": PICTURES[0]}], rollout_func=print
            ).train(),
            "works only on text",
        ),
    ]:
        with pytest.raises(InputError, match=message):
            act()


def test_a_column_that_names_no_picture_is_left_alone(qwen):
    rows = [{"messages": chat("Which?", "This.", images=0), "image": "python:3.12"}]
    for arguments in ({}, {"assistant_only_loss": True}):
        assert "pixel_values" not in SFTTrainer(adapted(qwen)[0], train_dataset=rows, **arguments).train_dataset[0]


def test_images_need_neither_torch_nor_pillow(qwen):
    PICTURES[0].save("one.jpg")
    script = f"""
import sys
sys.modules["torch"] = sys.modules["PIL"] = None
sys.path.insert(0, {str(PACKAGES)!r})
from burnish import FastModel
model, tokenizer = FastModel.from_pretrained({str(qwen)!r}, 128, load_in_4bit=False, device="cpu")
chat = {with_image(chat("What?", "A wave."), "one.jpg")!r}
FastModel.get_peft_model(model).fit([{{"messages": chat}}], max_steps=1)
chat[0]["content"][0]["image"] = open("one.jpg", "rb").read()
print(__import__("json").dumps(model.answer([chat[:1]], max_new_tokens=3)))
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    model, _ = FastModel.from_pretrained("outputs", 128, device="cpu")
    assert json.loads(output.splitlines()[-1]) == model.answer([with_image(chat("What?"), "one.jpg")], max_new_tokens=3)
