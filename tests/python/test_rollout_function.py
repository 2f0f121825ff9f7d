"""GRPO on episodes that a function of the user's plays."""

import json
import threading

import burnish
import pytest
from burnish import FastLanguageModel, GRPOConfig, GRPOTrainer, InputError, generate_rollout_completions
from grpo_runs import DEVICE, GROUP, configure
from safetensors.torch import load_file

PROMPTS = [{"prompt": [{"role": "user", "content": f"Play game {number}."}]} for number in range(4)]

# Two turns, with two tokens of the environment between them.
GAME = """
import json, os

def play(prompts, trainer):
    if os.path.exists("broken") and trainer.state.global_step == 1:
        raise KeyError("board")
    first = trainer.generate_rollout_completions(prompts, {"max_tokens": 3})
    so_far = [one["prompt_ids"] + one["completion_ids"] + [70, 71] for one in first]
    turns = list(zip(first, trainer.generate_rollout_completions(so_far, {"max_tokens": 2})))
    result = {
        "prompt_ids": [a["prompt_ids"] for a, b in turns],
        "completion_ids": [a["completion_ids"] + [70, 71] + b["completion_ids"] for a, b in turns],
        "logprobs": [a["logprobs"] + [0.0, 0.0] + b["logprobs"] for a, b in turns],
        "env_mask": [[1] * len(a["logprobs"]) + [0, 0] + [1] * len(b["logprobs"]) for a, b in turns],
    }
    with open("episodes.jsonl", "a") as file:
        print(json.dumps(result), file=file)
    return result | {"moves": [set(a["completion_ids"]) for a, b in turns]}

def score(moves, completion_ids, **_):
    assert all(own <= set(ids) for own, ids in zip(moves, completion_ids, strict=True))
    return [sum(own) % 7 for own in moves]
"""


def test_the_program_trains_only_the_models_turns_and_resumes_to_the_same_bytes(project, llama):
    trl = {"rollout_func": "game.play", "reward_funcs": ["game.score"]}
    configure(project, llama, trl, max_steps=2, sequence_len=64)
    (project.folder / "game.py").write_text(GAME)
    project.run("train")
    episodes = json.loads((project.folder / "episodes.jsonl").read_text().splitlines()[0])
    assert len({tuple(ids) for ids in episodes["completion_ids"]}) == 2 * GROUP
    assert project.logged("completions/mean_length")[0] == sum(map(sum, episodes["env_mask"])) / (2 * GROUP)
    # The trainer sees each token in the context in which it was drawn.
    assert 0 < max(project.logged("sampling/sampling_logp_difference/max")) < (1e-4 if DEVICE == "cpu" else 0.1)
    whole = load_file(project.output / "adapter_model.safetensors")
    assert all(one.any() for one in whole.values())

    (project.folder / "broken").touch()
    log = project.run("train", "--output-dir", "again", status=2).stderr
    assert "`game.play` raised KeyError at" in log and "game.py:6" in log
    (project.folder / "broken").unlink()
    project.run("train", "--output-dir", "again", "--auto-resume-from-checkpoints")
    resumed = load_file(project.folder / "again" / "adapter_model.safetensors")
    assert all(resumed[name].equal(one) for name, one in whole.items())


@pytest.fixture
def trainer_of(llama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, _ = FastLanguageModel.from_pretrained(llama, max_seq_length=48, load_in_4bit=False, device=DEVICE)
    FastLanguageModel.get_peft_model(model, r=4)

    def make(play, reward=lambda completion_ids, **_: [ids[0] % 5 for ids in completion_ids], **arguments):
        sizes = {"per_device_train_batch_size": 4, "num_generations": 2, "max_completion_length": 6}
        args = GRPOConfig(max_steps=1, logging_steps=1, disable_tqdm=True, **sizes, **arguments)
        return GRPOTrainer(model, reward, args, PROMPTS, rollout_func=play)

    return make


def test_a_trainers_function_gets_that_trainer_and_its_sampler(trainer_of):
    seen = {}

    def play(prompts, trainer):
        seen.update(trainer=trainer, prompts=prompts)
        answers = generate_rollout_completions(trainer, prompts, generation_overrides={"temperature": 0})
        seen["answers"] = answers
        return {name: [one[name] for one in answers] for name in answers[0]} | {"level": 3}

    def reward(completions, text, level, **_):
        seen["rewarded"] = [one[0]["content"] for one in completions] == text and level == [3] * 4
        return [0.0] * 4

    trainer = trainer_of(play, reward, shuffle_dataset=False)
    trainer.train()
    assert seen["trainer"] is trainer and seen["rewarded"]
    assert seen["prompts"] == [PROMPTS[i]["prompt"] for i in (0, 0, 1, 1)]
    ids = trainer.tokenizer.apply_chat_template(PROMPTS[1]["prompt"], add_generation_prompt=True)
    last = seen["answers"][-1]
    assert last["prompt_ids"] + last["completion_ids"] == trainer.model.generate(ids, max_new_tokens=6).tolist()
    with pytest.raises(InputError, match="is for `rollout_func`"):
        generate_rollout_completions(trainer, ["late"])


def test_an_episode_may_use_its_prompts_room_and_is_cut_beyond_that(trainer_of, capsys):
    lengths = [20, 52, 53, 90]
    trainer = trainer_of(
        lambda *_: {"prompt_ids": [[1, 9]] * 4, "completion_ids": [[7] * n + [2] for n in [19, 51, 52, 89]]}
    )
    trainer.train()
    entry = trainer.state.log_history[0]
    assert entry["completions/mean_length"] == sum(min(n, 52) for n in lengths) / 4
    assert entry["completions/clipped_ratio"] == 0.5
    assert capsys.readouterr().err.count("an episode has 55 tokens with its prompt") == 1


def test_what_a_function_gets_wrong_is_named(trainer_of):
    sound = {"prompt_ids": [[1]] * 4, "completion_ids": [[5, 6]] * 4}

    def asking(prompts, **changes):
        return lambda _, trainer: generate_rollout_completions(trainer, prompts, generation_overrides=changes)

    for play, message in [
        (lambda *_: None, "must return a dict with `prompt_ids`"),
        (lambda *_: sound | {"won": [1]}, "gave 1 `won` for 4 prompts"),
        (lambda *_: sound | {"prompt_ids": [[]] * 4}, "gave empty `prompt_ids`"),
        (lambda *_: sound | {"completion_ids": [[10**6]] * 4}, "gave 1000000 in `completion_ids`"),
        (lambda *_: sound | {"completion_ids": ["text"] * 4}, "not a list of token ids"),
        (lambda *_: sound | {"env_mask": [[1]] * 4}, "`env_mask` without one value for each"),
        (asking(["Go"], best_of=2), "`generation_overrides` has `best_of`"),
        (asking(["Go"], top_p=2), "`top_p` must be from 0 to 1"),
        (asking([[5] * 54]), "a prompt has 54 tokens"),
    ]:
        with pytest.raises(InputError, match=message):
            trainer_of(play).train()
    with pytest.raises(InputError, match="`rollout_func` does not go with `tools`"):
        trainer = trainer_of(print)
        trainer.tools = [burnish.is_port_open]
        trainer.train()


def test_a_function_that_hangs_ends_the_run_and_gets_no_more_from_the_model(trainer_of):
    has_ended, is_refused = threading.Event(), threading.Event()

    def play(prompts, trainer):
        has_ended.wait()
        try:
            generate_rollout_completions(trainer, prompts)
        except RuntimeError:
            is_refused.set()

    with pytest.raises(InputError, match="took longer than 0.2 s"):
        trainer_of(play, reward_timeout=0.2).train()
    has_ended.set()
    assert is_refused.wait(30)
