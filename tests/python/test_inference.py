"""`burnish inference` says what transformers says, and is pleasant at a terminal."""

import contextlib
import os
import pty
import signal
import subprocess

import judge
import pytest
import tiny_models
from program import PROGRAM

SHORT = ["--max-new-tokens", 12]


def ask(project, *options):
    return project.run("inference", "--prompt", "the Work", *SHORT, *options).stdout


def columns_of(table):
    """Each without its spaces, which wrapping moves."""
    heading, rule, *rows = table.splitlines()
    assert heading.split() == ["Base", "|", "Tuned"] and set(rule) == set("-| ")
    return [squeezed("".join(row.partition(" |")[side] for row in rows)) for side in (0, 2)]


def squeezed(text):
    return "".join(text.split())


def train(project, model, **settings):
    project.write_rows(tiny_models.token_rows(4))
    project.configure(model, learning_rate=2e-2, **settings)
    project.run("train")


@pytest.mark.parametrize("family", tiny_models.MODELS)
def test_a_conversation_matches_transformers(project, tiny_model, family):
    judge.check_conversation(project, tiny_model(family))


def test_a_system_text_a_continued_line_and_a_fresh_start(project, llama):
    project.configure(llama)
    typed = "the\\\nWork\r\n\n/new\nany copy\n"
    ours = project.run("inference", "--system", "Be brief", *SHORT, typed=typed).stdout
    model = judge.load(llama)
    assert ours == "".join(judge.answers(model, [one], 12, "Be brief") for one in ("the\nWork", "any copy"))


@pytest.mark.parametrize(
    "settings",
    [{}, {"peft_use_dora": True}, {"lora_modules_to_save": ["lm_head"]}, {"adapter": None}],
    ids=["lora", "dora", "saved head", "full"],
)
def test_the_result_is_asked_and_can_stand_beside_its_base(project, tiny_model, settings):
    folder = tiny_model("qwen2")
    train(project, folder, **settings)
    tuned = judge.load(project.output) if "adapter" in settings else judge.load(folder, project.output)
    expected = [judge.answers(model, ["the Work"], 12) for model in (judge.load(folder), tuned)]
    assert expected[0] != expected[1]
    assert [ask(project, "--base"), ask(project)] == expected
    assert columns_of(ask(project, "--compare")) == [squeezed(text) for text in expected]


def test_a_result_is_found_under_another_path_and_one_that_is_passed_over_is_named(project, tiny_model):
    folder = tiny_model("qwen2")
    train(project, folder, save_steps=2)
    assert ask(project, "--base-model", f"{folder}/../qwen2") == ask(project) != ask(project, "--base")
    asking = ["inference", "--prompt", "a", "--max-new-tokens", 1]
    assert "the result in out is left out" in project.run(*asking, "--base-model", tiny_model("llama")).stderr
    (project.output / "adapter_config.json").unlink()
    assert "adapter_config.json: is missing" in project.run(*asking, status=2).stderr


def test_an_adapter_is_not_added_to_a_model_that_has_it_merged_in(project, tiny_model):
    train(project, tiny_model("qwen2"))
    project.run("merge-lora")
    assert ask(project, "--base-model", "out/merged") == ask(project)
    refused = project.run("inference", "--base-model", "out/merged", "--compare", status=2)
    assert "holds nothing that was trained from out/merged" in refused.stderr


@pytest.mark.parametrize(
    "kind", ["alpaca", {"field_instruction": "instruction", "no_input_format": "Q: {instruction} A:"}]
)
def test_instructions_are_asked_as_they_were_trained(project, llama, kind):
    project.write_rows([{"instruction": "the Work", "output": "any"}])
    project.configure(llama, datasets=[{"path": "data.jsonl", "type": kind}], sequence_len=256)
    project.run("preprocess", "--dump", "dump.jsonl")
    (sample,) = project.dumped()
    prompt = sample["input_ids"][: sample["labels"].count(-100)]
    assert ask(project) == judge.as_printed(judge.greedy(judge.load(llama), prompt, 12)) + "\n"


def test_a_raw_prompt_is_continued_as_it_is(project, llama):
    project.configure(llama)
    prompt = tiny_models.tokenizer().encode("the Work")
    assert ask(project, "--raw") == judge.as_printed(judge.greedy(judge.load(llama), prompt, 12)) + "\n"


def test_sampling_follows_the_seed_and_a_stop_text_ends_an_answer(project, tiny_model):
    project.configure(tiny_model("qwen3"))
    greedy, drawn = ask(project), ask(project, "--temperature", 1.5)
    assert len({greedy, drawn, ask(project, "--temperature", 1.5, "--seed", 7)}) == 3
    assert ask(project, "--temperature", 1.5) == drawn
    for narrow in (["--top-k", 1], ["--top-p", 0], ["--min-p", 1]):
        assert ask(project, "--temperature", 1.5, *narrow) == greedy
    stop = next(pair for pair in map("".join, zip(greedy[3:], greedy[4:], strict=False)) if pair.isalpha())
    assert ask(project, "--stop", stop) == greedy[: greedy.index(stop)] + "\n"


def test_a_full_context_forgets_the_oldest_turns(project, llama):
    project.configure(llama)
    questions = [tiny_models.paragraphs()[3][:60], "any copy"]
    result = project.run("inference", "--context", 64, *SHORT, typed="\n".join(questions))
    assert "the oldest 2 messages are forgotten" in result.stderr
    assert result.stdout == "".join(judge.answers(judge.load(llama), [one], 12) for one in questions)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--top-p", 0.9], "need a `temperature` above 0"),
        (["--temperature", "nan"], "`temperature` must be from 0 to 100"),
        (["--max-new-tokens", 0], "`max_new_tokens` must be from 1"),
        (["--context", 4], "fill the context of 4; raise `context`"),
        (["--context=-1"], "`context` must be from 2"),
        (["--raw", "--system", "x"], "no place for `system`"),
        (["--compare"], "train first"),
        (["--compare", "--base"], "remove one"),
        (["--stop="], "`stop` text is empty"),
    ],
)
def test_bad_options_are_refused(project, llama, options, message):
    project.configure(llama)
    result = project.run("inference", "--prompt", "the Work", *options, status=2)
    assert message in result.stderr and result.stdout == ""


def test_at_a_terminal_ctrl_c_and_a_bad_question_end_only_that_answer(project, llama):
    project.configure(llama)
    ours, theirs = pty.openpty()
    endless = ["--context", "8000", "--max-new-tokens", "7000"]
    command = [PROGRAM, "inference", "run.yml", *endless]
    with subprocess.Popen(command, cwd=project.folder, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)

        def read_until(is_enough):
            shown = b""
            while not is_enough(shown):
                shown += os.read(ours, 4096)
            return shown

        with contextlib.ExitStack() as stack:
            stack.callback(process.kill)
            read_until(lambda shown: shown.endswith(b"\n> "))
            os.write(ours, b"\xff\n")
            assert b"not valid UTF-8" in read_until(lambda shown: shown.endswith(b"\n> "))
            os.write(ours, b"the Work\n")
            read_until(lambda shown: len(shown) > 40)
            process.send_signal(signal.SIGINT)
            assert b"cut an answer short" not in read_until(lambda shown: shown.endswith(b"\n> "))
            os.write(ours, b"\x04")
            assert process.wait(30) == 0
    os.close(ours)
