"""Training on several ranks, as docs/many-gpus.md describes it. The judge is the same run on one rank."""

import json
import os
import shutil
import signal
import subprocess
import time

import broken_runs
import launchers
import pytest
import tiny_models
import torch
from launchers import mpirun, needs_mpi, train
from program import ROOT, Project
from safetensors.torch import load_file, save_file
from test_full_fine_tuning import NO_ADAPTER
from test_preference import text_rows

RESUME = "--auto-resume-from-checkpoints"
BATCH = 12
# A larger epsilon keeps AdamW from blowing up the rounding of gradients that are nearly zero.
SETTINGS = {"max_steps": 4, "warmup_steps": 0, "adam_epsilon": 1e-6, "weight_decay": 0.1, "threads": 1}


@pytest.fixture(scope="module")
def deep_model(tmp_path_factory):
    """Layers take turns in two windows, which takes more than two to show."""
    root = tmp_path_factory.mktemp("deep")

    def folder_of(name):
        if not (root / name).exists():
            keeps_depth = name in ("gemma3", "gemma4", "gpt_oss")
            tiny_models.write(name, root / name, **{} if keeps_depth else {"num_hidden_layers": 4})
        return root / name

    return folder_of


def configure(project, model, **changes):
    """Rows are long enough that a rank has several passes, and not all as many."""
    long_rows = [{key: 6 * ids for key, ids in row.items()} for row in tiny_models.token_rows(40)]
    project.write_rows(text_rows(40, changes["rl"]) if "rl" in changes else long_rows)
    project.configure(model, **SETTINGS | {"sequence_len": 600, "val_set_size": 3, "eval_steps": 2} | changes)


def on(ranks, stage=1):
    """The options that keep a step at BATCH samples."""
    return ["--micro-batch-size", 1, "--gradient-accumulation-steps", BATCH // ranks, *at_stage(stage)]


def at_stage(stage):
    return ["--deepspeed", json.dumps({"zero_optimization": {"stage": stage}})]


def weights_in(folder):
    return {name: tensor.float() for path in folder.glob("*.safetensors") for name, tensor in load_file(path).items()}


def history_in(folder):
    return json.loads((folder / "trainer_state.json").read_text())["log_history"]


def assert_alike(folder, expected, start=None, loss=1e-4, weights=1e-2):
    """The tolerances are those of the tests against transformers. Weights are held to a share of how far they moved
    from `start`; of an adapter, whose A starts at random, that is told by B."""
    assert len(history_in(folder)) == len(history_in(expected)) > 0
    for ours, theirs in zip(history_in(folder), history_in(expected), strict=True):
        assert ours.pop("grad_norm", 0) == pytest.approx(theirs.pop("grad_norm", 0), rel=10 * loss)
        assert ours == pytest.approx(theirs, rel=loss, abs=1e-5)
    ours, theirs = weights_in(folder), weights_in(expected)
    before = weights_in(start) if start else {}
    assert ours.keys() == theirs.keys()
    for name, tensor in theirs.items():
        assert (ours[name] - tensor).norm() <= weights * (tensor - before.get(name, 0)).norm(), name


@pytest.fixture(scope="module")
def alone(tmp_path_factory, deep_model):
    project = Project(tmp_path_factory.mktemp("alone"))
    configure(project, deep_model("qwen2"), lora_dropout=0.1, neftune_noise_alpha=5, save_steps=2)
    project.run("train", *on(1))
    return project


@pytest.fixture
def same(project, alone):
    configure(project, alone.settings["base_model"], **alone.settings)
    return project


@needs_mpi
@pytest.mark.parametrize("stage", launchers.STAGES)
@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_ranks_match_one_rank_and_repeat_byte_for_byte(same, alone, ranks, stage):
    result = train(same, mpirun(ranks), *on(ranks, stage))
    assert f"on each of {ranks} ranks, with ZeRO stage {stage} over Open MPI" in result.stderr
    assert (result.stderr.count("step 4/4"), result.stdout.count("Trained 4 steps")) == (1, 1)
    assert_alike(same.output, alone.output)
    assert_alike(same.output / "checkpoint-2", alone.output / "checkpoint-2")  # With the optimizer's state.
    same.verify()
    if ranks == 3:
        train(same, mpirun(ranks), *on(ranks, stage), "--output-dir", "again")
        assert broken_runs.result(same.folder / "again") == broken_runs.result(same.output)


KINDS = {
    "qlora": ("gemma3", {"adapter": "qlora", "loraplus_lr_ratio": 4, "sample_packing": True, "val_set_size": 10}),
    "dora": ("llama", {"peft_use_dora": True, "lora_modules_to_save": ["embed_tokens", "lm_head"]}),
    "experts": ("gpt_oss", {"lora_target_parameters": ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]}),
    "some-layers": ("llama", {"peft_layers_to_transform": [0, 2]}),
    "full": ("qwen2", NO_ADAPTER),
    "some-weights": ("qwen2", NO_ADAPTER | {"unfrozen_parameters": ["model.layers.1.", "model.norm"]}),
    "full-experts": ("qwen3_moe", NO_ADAPTER),
    "per-layer-embeddings": ("gemma4", {}),
    "full-hybrid": ("qwen3_5_moe", NO_ADAPTER),
    "dpo": ("llama", {"rl": "dpo"}),
    "full-dpo": ("llama", NO_ADAPTER | {"rl": "dpo"}),
    "orpo": ("llama", {"rl": "orpo"}),
    "kto": ("llama", {"rl": "kto"}),
}


@needs_mpi
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_run_matches_one_rank(project, deep_model, kind):
    family, changes = KINDS[kind]
    configure(project, deep_model(family), **changes | {"max_steps": 2})
    project.run("train", *on(1), "--output-dir", "alone")
    for stage in (1, 3):  # The last shards all that the one between does.
        train(project, mpirun(3), *on(3, stage), "--output-dir", f"stage-{stage}")
        start = deep_model(family) if "adapter" in changes and not changes["adapter"] else None
        assert_alike(project.folder / f"stage-{stage}", project.folder / "alone", start)


@needs_mpi
@pytest.mark.parametrize("optimizer", ["adamw_torch", "adamw_8bit"])
def test_weights_without_masters_train_and_resume_on_ranks(project, llama, optimizer):
    """Rounding is random here, by place within a share, so ranks agree with one rank only on average."""
    project.write_rows(tiny_models.token_rows(BATCH, longest=12))
    settings = {"bf16": True, "master_weights": False, "reference_ops": "all", "optimizer": optimizer, "save_steps": 2}
    project.configure(llama, **NO_ADAPTER, **SETTINGS | settings | {"max_steps": 3, "learning_rate": 0.01})
    project.run("train", *on(1), "--output-dir", "alone")
    assert "runs as ZeRO stage 2" in train(project, mpirun(3), *on(3, 3)).stderr
    assert_alike(project.output, project.folder / "alone", llama, loss=1e-2, weights=0.2)
    train(project, mpirun(3), *on(3, 2), "--resume-from-checkpoint", "out/checkpoint-2", "--output-dir", "resumed")
    ours, resumed = weights_in(project.output), weights_in(project.folder / "resumed")
    assert all(torch.equal(ours[name], resumed[name]) for name in ours)


@needs_mpi
@pytest.mark.parametrize("stage", [1, 3])
def test_a_checkpoint_from_4_ranks_resumes_on_4_and_2_and_1(same, alone, stage):
    train(same, mpirun(4), *on(4, stage))
    resume = ["--resume-from-checkpoint", "out/checkpoint-2", "--output-dir"]
    assert "byte-exact" not in train(same, mpirun(4), *on(4, stage), *resume, "on-4").stderr
    assert broken_runs.result(same.folder / "on-4") == broken_runs.result(same.output)
    log = train(same, mpirun(2), *on(4, stage), *resume, "on-2").stderr
    assert "began on 4 ranks and now has 2; a step keeps its size" in log and "no longer byte-exact" in log
    assert "keeps its size" not in same.run("train", *on(1), *resume, "on-1").stderr
    for name in ("on-2", "on-1"):
        assert_alike(same.folder / name / "checkpoint-4", alone.output / "checkpoint-4")
    refused = train(same, mpirun(2), *on(3), *resume, "other", status=2)
    assert "`gradient_accumulation_steps`" in refused.stderr and "was 12, and is 8" in refused.stderr


@needs_mpi
def test_8_bit_state_is_stored_as_one_rank_stores_it(same):
    options = ["--optimizer", "adamw_8bit", "--loraplus-lr-ratio", 2, "--save-steps", 1, "--max-steps", 2]
    same.run("train", *on(1), *options, "--output-dir", "alone")
    train(same, mpirun(3), *on(3), *options)
    ours, theirs = (load_file(same.folder / name / "checkpoint-1/optimizer.safetensors") for name in ("out", "alone"))
    for name in ("mean", "variance"):
        torch.testing.assert_close(ours[f"{name}_scales"], theirs[f"{name}_scales"], rtol=1e-3, atol=0)
        assert (ours[name].int() - theirs[name].int()).abs().max() <= 1


@needs_mpi
def test_7_packs_are_each_used_once_on_2_and_3_and_8_ranks(project, llama):
    project.write_rows([{"input_ids": [index] * 32, "labels": [index] * 32} for index in range(5, 12)])
    project.configure(llama, sample_packing=True, sequence_len=32, threads=1)
    for ranks, steps in [(2, 3), (3, 2), (8, 1)]:
        train(project, mpirun(ranks), *at_stage(launchers.STAGES[-1]))
        assert (project.state()["global_step"], project.state()["num_input_tokens_seen"]) == (steps, 7 * 32)


@needs_mpi
def test_the_loss_is_the_mean_over_the_tokens_of_all_ranks(project, tiny_model):
    """One rank has a single target, and so also reaches experts that the other does not."""
    project.write_rows([{"input_ids": ids, "labels": ids} for ids in ([5, 6], list(range(20, 30)))])
    project.configure(tiny_model("qwen3_moe"), **NO_ADAPTER, threads=1)
    train(project, mpirun(2), *at_stage(2))
    assert project.logged("loss") == pytest.approx([project.evaluate("--base")["loss"]], rel=1e-6)


@needs_mpi
def test_a_step_that_is_not_finite_on_one_rank_is_skipped_by_all(project, tiny_model):
    model = shutil.copytree(tiny_model("qwen2"), project.folder / "model")
    tensors = load_file(model / "model.safetensors")
    tensors["model.embed_tokens.weight"][7] = float("inf")
    save_file(tensors, model / "model.safetensors")
    project.write_rows([{"input_ids": ids, "labels": ids} for ids in ([5, 6, 5], [7, 6], [5, 6], [6, 5])])
    project.configure(model, curriculum_sampling=True, threads=1)
    assert "step 1 is skipped: `gather_rows` in the embedding" in train(project, mpirun(2)).stderr
    assert len(project.logged("loss")) == 1


@needs_mpi
def test_an_error_in_the_save_ends_all_ranks_with_it(same):
    launcher = [*mpirun(3, "failing-save@0"), *launchers.RECORDED]
    with launchers.started(same, launcher, "--save-strategy", "no") as process:
        next(line for line in process.stderr if "after step 4" in line)
        process.communicate(timeout=10)
    assert process.returncode == 1
    for rank in range(3):
        assert "No space left on device" in (same.folder / f"log-{rank}").read_text()


@needs_mpi
def test_a_slow_save_is_waited_for_and_memory_running_out_in_teardown_is_a_notice(same, alone):
    start = time.monotonic()
    launcher = mpirun(2, "slow-save@0 teardown-memory@1")
    log = train(same, launcher, *on(2), "--save-strategy", "no", "--ddp-timeout", 5).stderr
    assert time.monotonic() - start > 8
    assert "note: rank 1: the transport could not be closed (out of memory)" in log
    assert "out: whole" in same.verify()
    assert_alike(same.output, alone.output)


@needs_mpi
def test_a_transport_that_gives_wrong_sums_is_found_before_the_model_is_opened(same):
    log = train(same, mpirun(2, "wrong-sum@1"), "--base-model", "./missing", status=1).stderr
    assert "delivered wrong values" in log and "missing" not in log


@needs_mpi
@pytest.mark.parametrize(
    "options, message",
    [
        (["--seed", "1"], "rank 1 has other samples than rank 0"),
        (["--learning-rate", "1"], "rank 1 has other settings than rank 0"),
        (["--resume-from-checkpoint", "gone"], "which is not a folder"),
        (["--lora-r", "many"], "`lora_r` must be a whole number"),
    ],
)
def test_a_fault_in_one_ranks_input_is_refused_by_all(same, options, message):
    second = [":", "-n", "1", *launchers.RECORDED, *launchers.TRAIN, *options]
    train(same, [*mpirun(1), *launchers.RECORDED], *second, status=2)
    assert message in (same.folder / "log-0").read_text()
    assert not same.output.exists()


@needs_mpi
def test_a_signal_to_one_rank_saves_and_stops_all(project, llama):
    broken_runs.configure(project, llama, max_steps=100_000, save_steps=100_000, threads=1)
    with launchers.started(project, [*mpirun(2), *launchers.RECORDED]) as process:
        next(line for line in process.stderr if line.startswith("step"))
        os.kill(launchers.process_id(project, 1), signal.SIGTERM)
        process.communicate(timeout=30)
    assert process.returncode == 128 + signal.SIGTERM
    assert "Nothing is damaged; the newest whole checkpoint is" in project.verify()


@pytest.fixture
def machines(project):
    pair = launchers.TwoMachines(project.folder)
    try:
        pair.make()
    except (OSError, subprocess.CalledProcessError) as error:
        if shutil.which("ip"):
            pair.remove()
        pytest.skip(f"network namespaces need iproute2 and root: {error}")
    yield pair
    pair.remove()


@needs_mpi
@pytest.mark.parametrize("fault", ["kill", "cut"])
def test_two_machines_train_and_resume_after_one_is_lost(project, llama, machines, fault):
    deadline = 5
    broken_runs.configure(project, llama, max_steps=150, ddp_timeout=deadline, threads=1)
    with launchers.started(project, machines.launcher()) as process:
        assert any(line.startswith("Saved") for line in process.stderr)
        start = time.monotonic()
        if fault == "kill":
            os.kill(launchers.process_id(project, 1), signal.SIGKILL)
        else:
            machines.ip(1, "link", "set", "wire", "down")
        error = next(line for line in process.stderr if line.startswith("error:"))
        assert "rank 1 on second has " + {"kill": "ended", "cut": f"been silent for {deadline} s"}[fault] in error
        for rank in range(2):
            while launchers.is_running(launchers.process_id(project, rank)):
                assert time.monotonic() - start < deadline + 5
                time.sleep(0.1)
        machines.ip(1, "link", "set", "wire", "up")

    assert "Resuming from" in train(project, machines.launcher(), RESUME).stderr
    train(project, mpirun(2), "--output-dir", "unbroken")
    assert broken_runs.result(project.output) == broken_runs.result(project.folder / "unbroken")


def test_four_processes_meet_under_torchrun(same):
    """They compare their devices at the rendezvous, which is as far as they get without GPUs."""
    log = train(same, launchers.torchrun(4), status=1).stderr
    assert "4 ranks have met under torchrun, but they have no GPU" in log


def test_a_rank_that_waits_says_where_and_a_name_for_loopback_is_refused(same):
    first_of_two = ["env", "RANK=0", "LOCAL_RANK=0", "WORLD_SIZE=2"]
    log = train(same, [*first_of_two, "MASTER_ADDR=0x7f000101"], status=1).stderr
    assert "takes `0x7f000101` for loopback" in log
    log = train(same, [*first_of_two, "LOCAL_WORLD_SIZE=2"], "--ddp-timeout", 11, status=1).stderr
    assert "note: waiting at the local socket" in log and "rank 1 did not come" in log


@needs_mpi
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it takes two cores")
def test_ranks_divide_only_the_cores_that_they_share(same):
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    own = [
        "sh",
        "-c",
        f'exec taskset -c $([ $OMPI_COMM_WORLD_RANK = 0 ] && echo {cores} || echo {cores.split(",")[0]}) "$@"',
        "sh",
    ]
    for binding, threads in [(["taskset", "-c", cores], 1), (own, 2)]:
        train(same, [*mpirun(2), *binding], "--threads=", "--max-steps", 2)
        assert f", {threads} threads" in (same.output / "checkpoint-2" / "manifest.json").read_text()


def test_one_process_under_torchrun_is_a_plain_run(same, alone):
    train(same, launchers.torchrun(1), *on(1))
    assert broken_runs.result(same.output) == broken_runs.result(alone.output)


def test_devices_without_gpus_points_to_mpirun(same):
    assert "start the program with `mpirun -n 2`" in same.run("train", "--devices", 2, status=2).stderr


def test_the_plan_shows_each_devices_memory_and_traffic(project, llama):
    project.configure(llama, **NO_ADAPTER, sequence_len=1024, gradient_accumulation_steps=3)
    one, first, second = (
        json.loads(project.run("plan", "--json", "--devices", devices, *at_stage(stage)).stdout)
        for devices, stage in [(1, 1), (4, 1), (4, 2)]
    )
    count, part = one["trainable_parameters"], "fp32 weights and optimizer"
    assert (one["parts"][part], one["sent_bytes"]) == (16 * count, 0)
    assert first["parts"][part] == pytest.approx((4 + 4 + 8 / 4) * count, rel=0.02)
    assert (first["devices"], first["sent_bytes"]) == (4, (4 + 4) * count * 3 // 4)
    assert second["zero_stage"] == 2 and second["sent_bytes"] > first["sent_bytes"]
    assert "sent in a step" in project.run("plan", "--devices", 4).stdout


def test_a_base_that_is_too_large_for_one_card_fits_on_four(project):
    (project.folder / "model").mkdir()
    shapes = json.loads((ROOT / "bench" / "shapes.json").read_text())
    (project.folder / "model" / "config.json").write_text(json.dumps(shapes["gemma-3-27b"]))
    project.configure("./model", device="cuda", bf16=True, memory_limit="24GiB", devices=4)
    whole, sharded = (json.loads(project.run("plan", "--json", *at_stage(stage)).stdout) for stage in (2, 3))
    assert (whole["fits"], sharded["fits"]) == (False, True)


@pytest.mark.parametrize(
    "settings, stage, message",
    [
        ({"fsdp": ["shard_grad_op", "auto_wrap"]}, 2, ""),
        ({"fsdp_config": {"fsdp_sharding_strategy": "NO_SHARD", "fsdp_offload_params": True}}, 1, "memory plan"),
        ({"fsdp_config": {"state_dict_type": "SHARDED_STATE_DICT"}}, launchers.STAGES[-1], "checkpoints are whole"),
        ({"deepspeed": {"train_batch_size": 2}}, 1, "stage 0 runs as stage 1"),
        ({"deepspeed": {"train_batch_size": 1}}, None, "contradicts the config, which makes it 2"),
        ({"deepspeed": {"zero_optimization": {"zero_quantized_gradients": True}}}, None, "is not supported"),
        ({"deepspeed": {"progressive_layer_drop": {"enabled": True}}}, None, "may change the result"),
        ({"deepspeed": {"progressive_layer_drop": {"enabled": False}}}, 1, ""),
        ({"deepspeed": {"zero_optimization": {"stag": 3}}}, None, "may change the result"),
        ({"fsdp": "shard_grad_op offload"}, 2, "memory plan"),
        ({"fsdp": ["no_shards"]}, None, "but takes only"),
        ({"fsdp_config": {"fsdp_sharding_stratgy": "NO_SHARD"}}, None, "sharding_strategy"),
        ({"deepspeed": {"gradient_clipping": "auto"}, "fsdp": "full_shard"}, None, "cannot be set together"),
    ],
)
def test_the_stage_is_read_and_the_rest_is_noted_or_refused(project, llama, settings, stage, message):
    project.configure(llama, devices=2, **settings)
    result = project.run("plan", "--json", status=0 if stage else 2)
    assert message in result.stderr
    assert stage is None or json.loads(result.stdout)["zero_stage"] == stage
