"""What transformers and PEFT make of the same model, adapter and data, in fp32 on the CPU."""

import json
import re
import warnings

import pytest
import tiny_models
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from peft.optimizers import create_loraplus_optimizer
from safetensors.torch import load_file
from transformers import AutoConfig, get_scheduler

ROWS_PER_STEP = 4
# At the usual 1e-8, AdamW turns the rounding error of a gradient that happens to be near zero into a full-sized step.
ADAM_EPSILON = 1e-6
TEXT_MODEL = "(?!.*(vision|visual|projector))"
PROJECTIONS = r"\w+_proj|in_proj_\w+|kv_a_proj_with_mqa|w[123]|shared_expert_gate|per_layer_\w*(gate|projection)"
TEXT_LAYERS = rf"{TEXT_MODEL}.*\.({PROJECTIONS})"

torch.set_num_threads(1)  # The models are too small to gain from more.


def load(folder, adapter=None, dtype=torch.float32):
    auto_class = tiny_models.auto_class(AutoConfig.from_pretrained(folder))
    model = auto_class.from_pretrained(folder, dtype=dtype, attn_implementation="eager")
    if adapter is None:
        return model
    with warnings.catch_warnings():
        warnings.filterwarnings("error", message=".*adapter keys.*")
        return PeftModel.from_pretrained(model, adapter)


def token_losses(model, row):
    """One for each position after the first; zero where the label is masked."""
    logits = model(input_ids=torch.tensor([row["input_ids"]]), use_cache=False).logits[0]
    return torch.nn.functional.cross_entropy(logits[:-1], torch.tensor(row["labels"][1:]), reduction="none")


def mean_loss(model, rows):
    trained = sum(label != -100 for row in rows for label in row["labels"][1:])
    return sum(token_losses(model, row).sum() for row in rows) / trained


def train(model, rows, settings):
    """Returns each step's loss, gradient norm and rate."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    options = {"lr": settings["learning_rate"], "eps": ADAM_EPSILON}
    if ratio := settings.get("loraplus_lr_ratio"):
        options |= {"loraplus_lr_ratio": ratio, "loraplus_weight_decay": settings["weight_decay"]}
        optimizer = create_loraplus_optimizer(model, torch.optim.AdamW, **options)
    else:
        # As transformers' Trainer, which decays no bias and no norm's gain.
        exempt = {one for name, one in model.named_parameters() if re.search("bias|norm", name)}
        groups = [{"params": [one for one in parameters if one not in exempt]}]
        groups.append({"params": [one for one in parameters if one in exempt], "weight_decay": 0})
        optimizer = torch.optim.AdamW(groups, weight_decay=settings["weight_decay"], **options)
    steps = len(rows) // ROWS_PER_STEP
    schedule = get_scheduler(settings["lr_scheduler"], optimizer, settings["warmup_steps"], steps)
    log = {"loss": [], "grad_norm": [], "learning_rate": []}
    for step in range(steps):
        loss = mean_loss(model, rows[step * ROWS_PER_STEP :][:ROWS_PER_STEP])
        loss.backward()
        log["loss"].append(loss.item())
        log["grad_norm"].append(torch.nn.utils.clip_grad_norm_(parameters, settings["max_grad_norm"]).item())
        log["learning_rate"].append(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return log


def targets_of(model):
    """Every projection that PEFT can adapt."""
    if not any(name.endswith(".experts") for name, _ in model.named_modules()):
        return {"target_modules": TEXT_LAYERS}
    names = {name.rpartition(".")[2] for name, _ in model.named_modules() if re.fullmatch(TEXT_LAYERS, name)}
    if model.config.model_type == "glm4_moe_lite":  # PEFT would take these for the experts'.
        names -= {"gate_proj", "up_proj", "down_proj"}
    return {"target_modules": sorted(names), "target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}


def train_both(project, folder, steps, lora=None, **settings):
    """Trains one random adapter with Burnish and with PEFT, on the same rows in the same order. Returns PEFT's log."""
    torch.manual_seed(1)
    base = load(folder)
    model = get_peft_model(
        base, LoraConfig(**{"r": 8, "lora_alpha": 12, "task_type": "CAUSAL_LM"} | targets_of(base) | (lora or {}))
    )
    for name, parameter in model.named_parameters():
        if "lora_B" in name:  # Zero would leave A without a gradient in the first step.
            torch.nn.init.normal_(parameter, std=0.02)
    model.save_pretrained(project.folder / "start")

    rows = tiny_models.token_rows(steps * ROWS_PER_STEP)
    project.write_rows(rows)
    defaults = {"lr_scheduler": "linear", "warmup_steps": 0, "weight_decay": 0.5, "max_grad_norm": 1.0}
    project.configure(
        folder,
        lora_model_dir="start",
        curriculum_sampling=True,
        adam_epsilon=ADAM_EPSILON,
        micro_batch_size=2,
        gradient_accumulation_steps=ROWS_PER_STEP // 2,
        **defaults | settings,
    )
    project.run("train")
    log = train(model, rows, project.settings)
    model.save_pretrained(project.folder / "expected")
    return log


def check_three_steps(project, folder, **settings):
    log = train_both(project, folder, steps=3, **settings)
    assert project.logged("loss") == pytest.approx(log["loss"], rel=1e-4)
    assert project.logged("grad_norm") == pytest.approx(log["grad_norm"], rel=1e-3)
    assert project.logged("learning_rate") == pytest.approx(log["learning_rate"], rel=1e-9)

    start, expected, ours = (
        load_file(project.folder / name / "adapter_model.safetensors") for name in ("start", "expected", "out")
    )
    assert ours.keys() == expected.keys()
    for name in expected:
        assert (ours[name] - expected[name]).norm() < 1e-2 * (expected[name] - start[name]).norm(), name


def greedy(model, prompt, count):
    """The tokens that follow, each from a whole forward pass, up to and with the end token."""
    tokens = list(prompt)
    with torch.no_grad():
        while len(tokens) < len(prompt) + count and (len(tokens) == len(prompt) or tokens[-1] != 2):
            tokens.append(model(input_ids=torch.tensor([tokens]), use_cache=False).logits[0, -1].argmax().item())
    return tokens[len(prompt) :]


def as_printed(tokens):
    text = tiny_models.tokenizer().decode(tokens, skip_special_tokens=True)
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda code: f"\\x{ord(code[0]):02x}", text)


def answers(model, questions, count, system=None):
    """As `burnish inference` prints them, for one conversation."""
    tokenizer = tiny_models.tokenizer()
    chat, printed = [{"role": "system", "content": system}] if system else [], ""
    for question in questions:
        chat.append({"role": "user", "content": question})
        tokens = greedy(model, tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"], count)
        chat.append({"role": "assistant", "content": tokenizer.decode(tokens, skip_special_tokens=True)})
        printed += as_printed(tokens) + "\n"
    return printed


def answer_batch(project, folder, **settings):
    """The rows share their starts, outgrow the windows and Phi's short rotations, and wait for each other's places.
    Returns the command's result, its answers, and those that transformers gives for each row alone."""
    tokenizer, model = tiny_models.tokenizer(), load(folder)
    text = tokenizer.encode(" ".join(tiny_models.paragraphs()))
    prompts = [text[:44], text[:35] + text[60:63], text[100:101], text[:59], text[200:228]]
    project.write_rows({"input_ids": prompt} for prompt in prompts)
    project.configure(folder, **settings)
    result = project.run("predict", "--input", "data.jsonl", "--batch-size", 3, "--max-new-tokens", 8)
    theirs = [tokenizer.decode(greedy(model, prompt, 8), skip_special_tokens=True) for prompt in prompts]
    return result, [json.loads(line)["prediction"] for line in result.stdout.split("\n")[:-1]], theirs


def check_conversation(project, folder, **settings):
    """It outgrows each tiny model's window, and Phi's short rotations."""
    project.configure(folder, **settings)
    questions = ["the Work", "and any copy"]
    ours = project.run("inference", "--max-new-tokens", 20, typed="\n".join(questions)).stdout
    assert ours == answers(load(folder), questions, 20)
