"""GRPO through the whole program and from Python, as docs/grpo.md describes it."""

import contextlib
import json
import shutil
import signal
import time

import broken_runs
import grpo_runs
import launchers
import pytest
import tiny_models
from grpo_runs import DEVICE, END, GROUP, calls, configure
from program import ROOT, burnish
from safetensors.torch import load_file
from test_full_fine_tuning import NO_ADAPTER

RESUME = "--auto-resume-from-checkpoints"
GAP = "sampling/sampling_logp_difference/max"


@pytest.fixture(scope="module")
def model(tmp_path_factory, tiny_model):
    return grpo_runs.with_likely_end(tiny_model("qwen3_moe"), tmp_path_factory.mktemp("ending") / "model")


def add_function(project, source):
    (project.folder / "own.py").write_text(source)


def test_a_reward_gets_trls_keywords(project, model):
    configure(project, model, {"log_completions": True}, curriculum_sampling=True, prompts=3, max_steps=2)
    log = project.run("train").stderr
    first, second = calls(project)
    rows = grpo_runs.rows(3)
    assert first["prompts"] == GROUP * [rows[0]["prompt"]] + GROUP * [rows[1]["prompt"]]
    assert second["weight"] == GROUP * [3] + GROUP * [1]  # The epoch's last batch is filled up.
    assert first["completions"] == tiny_models.tokenizer().batch_decode(first["ids"], skip_special_tokens=True)
    assert (first["step"], second["step"], first["others"]) == (0, 1, ["log_extra"])
    assert project.logged("longest_text")[0] == max(map(len, first["completions"]))
    assert log.count("Completion of data.jsonl:1: advantage") == 2 and "  reward " in log
    assert "<h3>Completion length" in (project.output / "report.html").read_text()


def test_every_end_token_finishes_a_completion_and_is_trained(project, model):
    """The model has more end tokens than its tokenizer's, and pads with one of them."""
    ends = [END, *range(100, 160)]
    folder = shutil.copytree(model, project.folder / "model")
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": ends}))
    trl = {"mask_truncated_completions": True, "max_completion_length": 4}
    configure(project, folder, trl, special_tokens={"pad_token": "<end>"})
    evaluation = project.evaluate()
    drawn = [ids for call in calls(project) for ids in call["ids"]]
    finished = [ids for ids in drawn if ids[-1] in ends]
    assert {ids[-1] == END for ids in finished} == {True, False} and len(finished) < len(drawn)
    assert not set(ends) & {token for ids in drawn for token in ids[:-1]}
    assert evaluation["tokens"] == sum(map(len, finished))
    assert evaluation["completions/clipped_ratio"] == pytest.approx(1 - len(finished) / len(drawn))


def test_each_step_of_a_batch_is_divided_by_its_own_tokens(project, model):
    configure(project, model, {"generation_batch_size": 4 * GROUP}, max_steps=2, learning_rate=0)
    project.run("train")
    (call,) = calls(project)
    rewards = [weight * sum(ids) % 7 for ids, weight in zip(call["ids"], call["weight"], strict=True)]
    terms = []
    for first in range(0, len(rewards), GROUP):
        group = rewards[first:][:GROUP]
        mean = sum(group) / GROUP
        deviation = (sum((one - mean) ** 2 for one in group) / (GROUP - 1)) ** 0.5
        terms += [(mean - one) / (deviation + 1e-4) * len(call["ids"][first + i]) for i, one in enumerate(group)]
    steps = [slice(0, 2 * GROUP), slice(2 * GROUP, None)]
    assert project.logged("loss") == pytest.approx([sum(terms[s]) / sum(map(len, call["ids"][s])) for s in steps])


@pytest.mark.parametrize(
    ("family", "changes"),
    [("qwen3_5", {}), ("gemma4", {}), ("glm4_moe_lite", {}), ("lfm2", {}), ("llama", {"adapter": "qlora"})],
)
def test_the_sampler_has_the_trainers_weights_and_temperature(project, tiny_model, family, changes):
    """Large updates would show weights that lag behind, as would a prompt's keys that outlast a step."""
    configure(project, tiny_model(family), {"temperature": 0.5, "top_k": 2, "beta": 0.1}, prompts=2, **changes)
    project.run("train")
    assert max(project.logged(GAP)) < 1e-3 and project.logged("kl")[-1] > 1e-2


def test_an_update_that_would_round_away_in_a_bf16_weight_reaches_the_sampler(project, llama):
    configure(project, llama, {"beta": 0.1}, learning_rate=2e-5, max_steps=2)
    project.run("train")
    assert project.logged(GAP)[1] < 0.1 * project.logged("kl")[1] ** 0.5


def test_a_run_repeats_and_resumes_after_kills_to_the_same_bytes(project, model):
    """A batch lasts four steps, so most checkpoints lie inside one."""
    trl = {"reward_funcs": ["length", "regex"], "reward_options": {"regex": {"pattern": "e"}}, "beta": 0.1}
    trl |= {"num_iterations": 2, "generation_batch_size": 4 * GROUP}
    settings = {"max_steps": 14, "logging_steps": 3, "val_set_size": 2, "eval_steps": 5, "save_steps": 1}
    configure(project, model, trl, prompts=9, auto_resume_from_checkpoints=True, **settings)
    project.run("train", "--output-dir", "unbroken")
    for step in (1, 4, 7):
        with project.start() as process:
            next(line for line in process.stderr if line.startswith("Saved") and int(line.split("-")[-1]) >= step)
            process.kill()
        assert process.returncode == -signal.SIGKILL
    assert "Resuming from" in project.run("train").stderr
    assert broken_runs.result(project.output) == broken_runs.result(project.folder / "unbroken")
    assert len(project.logged("eval_reward")) == 4

    assert "`trl` was" in project.run("train", "--trl.temperature", 0.5, status=2).stderr
    project.write_rows([row | {"weight": 0} for row in grpo_runs.rows(9)])
    assert "the data has changed" in project.run("train", status=2).stderr


def test_the_longest_completions_fit_a_tight_plan(project, llama):
    trl = {"reward_funcs": ["length"], "max_completion_length": 100, "top_k": 3, "num_generations": 16}
    configure(project, llama, trl, max_steps=1, micro_batch_size=64, sequence_len=32)
    roomy = json.loads(project.run("plan", "--json").stdout)
    limit = roomy["peak_bytes"] - roomy["parts"]["activations"] // 2
    log = project.run("train", "--memory-limit", f"{limit}B").stderr
    assert project.logged("completions/max_length") == [100] and "Memory: " in log


FAULTS = {
    "raises": ("raise KeyError('answer')", "raised KeyError at"),
    "is_nan": ("return [float('nan')] * len(prompts)", "gave nan"),
    "hangs": ("time.sleep(100)", "took longer than 0.5 s"),
    "ends": ("os._exit(3)", "ended its process with status 3"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_reward_that_fails_stops_the_run_with_its_name_and_row_after_a_checkpoint(project, model, fault):
    statement, problem = FAULTS[fault]
    source = "import os, time\ndef judge(prompts, completions, **_):\n    if {}:\n        {}\n"
    source += "    return list(map(len, completions))\n"
    add_function(project, source.format(f"{grpo_runs.rows(4)[3]['prompt']!r} in prompts", statement))
    configure(project, model, {"reward_funcs": ["own.judge"], "reward_timeout": 0.5}, curriculum_sampling=True)
    error = project.run("train", status=2).stderr.splitlines()[-1]
    assert f"data.jsonl:4: the reward `own.judge` {problem}" in error and error.endswith("out/checkpoint-1")
    if fault != "raises":
        return
    add_function(project, source.format(False, "pass"))
    project.run("train", RESUME)
    project.run("train", "--output-dir", "unbroken")
    assert broken_runs.result(project.output) == broken_runs.result(project.folder / "unbroken")


@pytest.mark.parametrize(
    ("trl", "changes", "problem"),
    [
        ({"reward_funcs": ["rewards.missing"]}, {}, "`rewards.missing` is not a function of the module `rewards`"),
        ({"reward_funcs": ["rewords.recorded"]}, {}, "needs the module `rewords`"),
        ({"reward_funcs": ["org/reward-model"]}, {}, "runs no reward model"),
        ({"reward_funcs": ["exact_match"]}, {}, "finds an answer to compare with in no row"),
        ({"reward_funcs": ["regex"], "reward_options": {"regex": {"pattern": "("}}}, {}, "cannot be used"),
        ({"loss_type": "cispo", "epsilon_high": 0.28}, {}, "below 1 it caps every token"),
        ({}, {"min_sample_len": 50}, "no prompt is left"),
        ({"num_generations": 3}, {}, "needs whole groups of 3"),
        ({"entropy_coef": 0.01}, {}, "`trl.entropy_coef` is not supported"),
        ({"sync_ref_model": True}, {}, "`trl.sync_ref_model` is not supported"),
        ({"num_generation": 4}, {}, "`num_generations`"),
        ({}, {"rl": "dpo"}, "counts only with `rl: grpo`"),
    ],
)
def test_what_cannot_work_is_refused_before_the_first_step(project, llama, trl, changes, problem):
    configure(project, llama, trl, **changes)
    assert problem in project.run("train", status=2).stderr


def test_the_keys_of_vllm_are_noted(project, llama):
    configure(project, llama, {"use_vllm": True, "entropy_coef": 0.0}, vllm={"port": 8000})
    assert "vllm, trl.use_vllm: Burnish samples with the weights" in project.run("plan").stderr


def test_completions_may_not_pass_the_length_at_which_longrope_changes(project, tiny_model):
    configure(project, tiny_model("phi3"), {"max_completion_length": 60}, prompts=1, max_steps=1)
    assert "a completion may pass 48" in project.run("train", status=2).stderr
    project.run("train", "--trl.max-completion-length", 20)
    assert project.logged(GAP)[0] < 1e-3


def test_a_ruined_model_is_no_finished_run(project, llama):
    configure(project, llama, learning_rate=1000, max_steps=30, max_grad_norm=0, save_strategy="no", **NO_ADAPTER)
    assert "a uniform guess" in project.run("train", status=1).stderr
    assert list(project.output.glob("stopped-at-*"))


def test_a_signal_ends_a_reward_that_hangs_and_its_processes(project, llama):
    add_function(
        project,
        "import subprocess, sys\n"
        "def judge(completions, trainer_state):\n"
        "    if trainer_state.global_step == 1:\n"
        "        subprocess.run(['sh', '-c', 'echo hangs; exec sleep 100'])\n"
        "    return list(map(len, completions))\n",
    )
    configure(project, llama, {"reward_funcs": ["own.judge"]})
    with project.start() as process:
        next(line for line in process.stderr if line.startswith("hangs"))
        start = time.monotonic()
        process.terminate()
        process.stderr.read()  # It stays open while `sleep` lives.
    assert process.returncode == 128 + signal.SIGTERM and time.monotonic() - start < 50
    project.verify("out/checkpoint-1")


def test_prompt_goes_before_other_columns_and_rows_that_differ_in_those_are_kept(project, llama):
    add_function(
        project, "def judge(completions, function, log_metric):\n    log_metric('x', 1e999)\n    return function"
    )
    trl = {"reward_funcs": ["own.judge"], "loss_type": "sapo", "delta": 2}
    configure(project, llama, trl, max_steps=1, sequence_len=8, dataset_exact_deduplication=True)
    other = {"instruction": "the Work " * 20, "messages": [{"role": "user", "content": "the Work " * 20}]}
    project.write_rows([other | {"prompt": "the Work", "function": number} for number in (1, 2, 2)])
    log = project.run("train").stderr
    assert "2 kept, 1 dropped" in log and "clips nothing" in log and project.logged("reward") == [1.5]


def test_number_match_judges_only_single_numbers_and_predict_takes_its_column(project, llama):
    trl = {"reward_funcs": ["number_match"], "reward_options": {"number_match": {"column": "gold"}}}
    configure(project, llama, trl, max_steps=1)
    single = [7, "-1,250.5", "3 + 4 = 7\n#### 7", "It is $7.", r"\boxed{7}", "2 and 5 #### 7"]
    others = [r"\frac{1}{2}", "1/2", "10^3", r"2\pi", "1,2"]
    project.write_rows([{"prompt": "the Work", "answer": "long text", "gold": gold} for gold in single + others])
    assert "does not judge 5 of the 11 rows" in project.run("train").stderr
    assert "number_match" in project.run("predict", "--input", "data.jsonl", "--max-new-tokens", 1).stdout


def test_predict_judges_with_the_patterns_of_the_rewards(project, llama):
    patterns = {"exact_match": {"pattern": r"\A\s*\S"}, "regex": {"pattern": "(?s).."}}
    configure(project, llama, {"reward_funcs": list(patterns), "reward_options": patterns})
    options = ("predict", "--input", "data.jsonl", "--max-new-tokens", 8, "--output", "out.jsonl", "--json")
    project.write_rows([{"prompt": "the Work", "answer": "?"}])
    project.run(*options)
    answer = json.loads((project.folder / "out.jsonl").read_text())["prediction"].strip()
    project.write_rows([{"prompt": "the Work", "answer": one} for one in (answer[0], answer[0], answer, "none")])
    figures = json.loads(project.run(*options).stdout)
    assert (figures["exact_match"], figures["regex"]) == (0.5, 1)


TRANSFORM = """
def as_chat(cfg, *args, **kwargs):
    def change(row, tokenizer=None):
        question = {"role": "user", "content": row["text"] + cfg.trl.loss_type}
        return {"prompt": [question], "answer": row["text"].split()[0], "weight": kwargs["dataset_idx"] + 2}
    return change, {"remove_columns": ["text"]}
"""


def test_a_transform_makes_the_rows_for_training_and_for_predict(project, model):
    add_function(project, TRANSFORM)
    trl = {"reward_funcs": ["rewards.recorded", "exact_match"], "loss_type": "dapo"}
    settings = {"datasets": [{"path": "data.jsonl", "type": "own.as_chat"}], "val_set_size": 0.3, "max_steps": 1}
    configure(project, model, trl, shuffle_merged_datasets=False, **settings)
    project.write_rows([{"text": "the Work "}, {"text": "any copy "}, {"text": "of You "}])
    project.run("train")
    call = calls(project)[0]
    assert call["prompts"][0] == [{"role": "user", "content": "of You dapo"}] and call["weight"][0] == 2
    assert call["completions"][0][0]["role"] == "assistant" and call["others"] == ["answer", "log_extra"]
    for options, count in (([], 1), (["--input", "data.jsonl"], 3)):
        result = json.loads(project.run("predict", "--json", "--max-new-tokens", 2, *options).stdout)
        assert result["rows"] == result["references"] == count

    project.write_rows([{"text": "the Work"}, {"text": ""}])
    assert "data.jsonl:2: the transform `own.as_chat` raised IndexError" in project.run("train", status=2).stderr


TOOL_TEMPLATE = (
    "{% for tool in tools or [] %}<turn>{{ tool.function.name }}<end>{% endfor %}"
    "{% for m in messages %}<turn>{{ m.role }}\n{{ m.content }}{% for call in m.tool_calls %}"
    "<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}<end>{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)
TOOLS = '''
async def tide(port: str) -> int:
    """The hour of high water.

    Args:
        port: Its name.
    """
    return {"a": 7}[port]
'''


@pytest.fixture(scope="module")
def caller(tmp_path_factory, tiny_model):
    """A model that calls `tide` for a port, and then says something."""
    from program import Project

    project = Project(tmp_path_factory.mktemp("caller"))
    rows = []
    for port, result, answer in (("a", "7", "at 7"), ("b", str({"error": "'b'"}), "{}")):
        call = {"function": {"name": "tide", "arguments": {"port": port}}}
        messages = [{"role": "user", "content": port}, {"role": "assistant", "content": "", "tool_calls": [call]}]
        messages += [{"role": "tool", "content": result}, {"role": "assistant", "content": answer}]
        rows.append({"messages": messages, "tools": [{"type": "function", "function": {"name": "tide"}}]})
    project.write_rows(rows)
    whole = dict.fromkeys(("adapter", "lora_r", "lora_alpha", "lora_target_linear"))
    settings = {"max_steps": 80, "learning_rate": 3e-3, "micro_batch_size": 2, "save_strategy": "no", "threads": 1}
    project.configure(tiny_model("llama"), chat_template_jinja=TOOL_TEMPLATE, **whole | settings)
    project.run("train")
    return project.output


def test_tools_answer_between_turns_and_built_in_rewards_judge_the_last(project, caller):
    add_function(project, TOOLS)
    trl = {"tools": ["own.tide"], "max_completion_length": 120, "top_k": 1, "num_generations": 2}
    trl["reward_funcs"] = ["rewards.recorded", "exact_match", "number_match", "json_valid", "regex", "length"]
    trl["reward_options"] = {"exact_match": {"column": "hour", "pattern": r"\d+"}, "regex": {"pattern": "^at"}}
    configure(project, caller, trl, micro_batch_size=4)
    rows = [{"prompt": [{"role": "user", "content": port}], "weight": 1, "hour": 7} for port in "ab"]
    project.write_rows([rows[0] | {"answer": "7.0"}, rows[1] | {"answer": "none"}])
    evaluation = project.evaluate()
    (call,) = calls(project)
    assert [message["content"] for message in call["completions"][0]] == ["", "7", "at 7"]
    assert call["completions"][0][0]["tool_calls"][0]["function"] == {"name": "tide", "arguments": {"port": "a"}}
    assert call["completions"][2][1]["content"] == str({"error": "'b'"})
    means = {name: evaluation[f"rewards/{name}/mean"] for name in trl["reward_funcs"][1:]}
    length = -sum(map(len, call["ids"])) / 4 / 120
    assert means == {"exact_match": 0.5, "number_match": 1, "json_valid": 0.5, "regex": 0.5} | {
        "length": pytest.approx(length)
    }
    assert (evaluation["tools/call_frequency"], evaluation["tools/failure_frequency"]) == (1, 0.5)

    tokenizer = tiny_models.tokenizer()
    between = [f"<turn>tool\n{turns[1]['content']}<end><turn>assistant\n" for turns in call["completions"]]
    assert all(text in tokenizer.decode(ids) for text, ids in zip(between, call["ids"], strict=True))
    assert evaluation["tokens"] == sum(map(len, call["ids"])) - sum(len(tokenizer.encode(text)) for text in between)
    assert evaluation[GAP] < 1e-3
    assert project.evaluate("--trl.max_tool_calling_iterations", 0)["tools/call_frequency"] == 0

    log = project.run("train", "--max-steps", 1, "--micro-batch-size", 64).stderr
    assert "in 32 of the last 32 groups all completions had the same reward" in log


def test_distillation_alone_brings_the_student_towards_the_teacher(project, llama, tiny_model):
    trl = {"reward_funcs": None, "teacher_model": str(tiny_model("qwen3")), "max_completion_length": 1}
    configure(project, llama, trl | {"num_generations": 32}, prompts=2, micro_batch_size=64, max_steps=30)
    assert json.loads(project.run("plan", "--json").stdout)["parts"]["teacher"] > 0
    project.run("train", "--learning-rate", 0.003)
    divergences = project.logged("teacher_kl")
    assert sum(divergences[-5:]) < 0.7 * sum(divergences[:5])


@launchers.needs_mpi
def test_three_ranks_train_as_one_and_stop_together(project, model):
    trl = {"reward_funcs": ["rewards.by_ids", "rewards.sometimes"], "beta": 0.1, "num_iterations": 2}
    settings = {"max_steps": 4, "adam_epsilon": 1e-4, "val_set_size": 2, "learning_rate": 1e-3}
    configure(project, model, trl, micro_batch_size=GROUP, device="cpu", **settings)
    project.run("train", "--gradient-accumulation-steps", 3, "--output-dir", "alone")
    log = launchers.train(project, launchers.mpirun(3), "--fsdp", "full_shard").stderr
    assert "runs as stage 2" in log
    expected = json.loads((project.folder / "alone" / "trainer_state.json").read_text())["log_history"]
    for entry, other in zip(project.state()["log_history"], expected, strict=True):
        assert entry == pytest.approx(other, rel=1e-3, abs=1e-4)
    ours, alone = (load_file(project.folder / name / "adapter_model.safetensors") for name in ("out", "alone"))
    assert all((ours[name] - alone[name]).norm() < 1e-3 * alone[name].norm() for name in alone)

    source = "import os\ndef judge(prompts, trainer_state):\n    1 / ({} or not trainer_state.global_step)\n"
    add_function(
        project, source.format("int(os.environ['OMPI_COMM_WORLD_RANK']) - 2") + "    return [0] * len(prompts)"
    )
    options = ["--trl.reward_funcs", "own.judge", "--output-dir", "stopped"]
    log = launchers.train(project, launchers.mpirun(3), *options, status=2).stderr
    assert "`own.judge` raised ZeroDivisionError" in log
    project.verify("stopped/checkpoint-2")


def test_python_calls_its_own_functions_in_its_own_process(project, model, monkeypatch):
    import burnish as package

    monkeypatch.chdir(project.folder)
    configure(project, model, {"reward_funcs": ["rewards.by_ids", "rewards.sometimes"]})
    project.run("train")
    functions, steps = {}, []
    exec(grpo_runs.REWARDS, functions)
    rewards = [
        lambda trainer_state, **others: steps.append(trainer_state.global_step) or functions["by_ids"](**others),
        lambda completion_ids: functions["sometimes"](completion_ids),
    ]
    settings = project.settings | {"trl": project.settings["trl"] | {"reward_funcs": rewards}, "output_dir": "python"}
    package.train(settings, grpo_runs.rows(6), verbose=False)
    assert steps == [0, 1, 2]
    assert (project.folder / "python" / "adapter_model.safetensors").read_bytes() == project.adapter_bytes()

    held = package.Model(project.settings | {"rl": None, "trl": None})
    held.fit(rl="grpo", trl=settings["trl"], output_dir="fit", verbose=False)
    assert (project.folder / "fit" / "adapter_model.safetensors").read_bytes() == project.adapter_bytes()
    assert held.answer(["the Work"], max_new_tokens=2)

    def slow(completions, trainer_state):
        for _ in range(3):
            with contextlib.suppress(BaseException):
                time.sleep(100 * trainer_state.global_step)
        return [0] * len(completions)

    settings["trl"] |= {"reward_funcs": [slow], "reward_timeout": 0.2}
    with pytest.raises(package.InputError, match=r"the reward `test_grpo.slow` took longer .* slow/checkpoint-1"):
        package.train(settings, output_dir="slow", verbose=False)


def test_the_example_runs(project, llama):
    options = ["--base-model", llama, "--output-dir", project.output, "--device", DEVICE, "--max-steps", 2]
    burnish("train", ROOT / "examples/grpo/sums.yml", *options, cwd=ROOT)
    assert len(project.logged("reward")) == 1


def test_bench_times_sampling_and_the_update(tiny_model):
    options = ["--shape", tiny_model("qwen3") / "config.json", "--device", DEVICE, "--rl", "grpo", "--seq", 20]
    line = json.loads(burnish("bench", *options, "--generate", 5, "--group", 3, "--steps", 1).stdout)
    assert line["step_seconds"] == pytest.approx(line["sampling_seconds"] + line["update_seconds"], abs=2e-3)
    assert line["tokens_per_second"] > 0 and line[GAP] < 0.5
