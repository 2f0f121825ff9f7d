"""Uploads, to a Hub on this machine."""

import json
import os
import shutil
import signal
import subprocess
import time

import huggingface_hub
import launchers
import llama_cpp
import mock_hub
import pytest
import tiny_models
from mock_hub import TOKEN, Fault, Repository
from program import PROGRAM

NAME = "keeper/lamp"
BESIDE_WEIGHTS = {
    ".gitattributes",
    "README.md",
    "chat_template.jinja",
    "generation_config.json",
    "manifest.json",
    "tokenizer.json",
    "tokenizer_config.json",
}
ADAPTER = BESIDE_WEIGHTS | {"adapter_config.json", "adapter_model.safetensors"}
MODEL = BESIDE_WEIGHTS | {"config.json", "model.safetensors"}
FULL = {"adapter": None, "lora_r": None, "lora_alpha": None, "lora_target_linear": None}


@pytest.fixture
def untrained(project, llama, hub):
    project.write_rows(tiny_models.token_rows(4))
    project.configure(llama, hub_model_id=NAME, max_steps=2, save_steps=1, lora_r=16)
    return project


@pytest.fixture
def trained(untrained, hub):
    untrained.run("train", "--no-push-to-hub")
    assert hub.requests == []
    return untrained


@pytest.fixture
def api(hub, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_XET", True)
    return huggingface_hub.HfApi(hub.url, TOKEN)


def files_below(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_huggingface_hub_accepts_this_hub(hub, api, tmp_path):
    files = {"notes.txt": b"small", "whole.bin": os.urandom(5000), "parts.bin": os.urandom(1_150_000)}
    api.create_repo(NAME, private=True)
    api.create_branch(NAME, branch="a/b")
    additions = [huggingface_hub.CommitOperationAdd(*file) for file in files.items()]
    api.create_commit(NAME, additions, commit_message="Add", revision="a/b")
    api.delete_file(".gitattributes", NAME, revision="a/b")
    assert api.model_info(NAME).private and api.whoami()["name"] == "keeper"
    assert (hub.count("PUT /whole"), hub.count("PUT /part")) == (1, 12)
    api.snapshot_download(NAME, revision="a/b", local_dir=tmp_path / "copy")
    assert {path.name: path.read_bytes() for path in (tmp_path / "copy").glob("[!.]*")} == files
    with pytest.raises(huggingface_hub.errors.HfHubHTTPError, match="403"):
        api.create_repo("keeper/other", token=mock_hub.READ_TOKEN)


def test_training_uploads_only_the_result_to_a_private_repository(untrained, llama, hub, api):
    project = untrained
    project.output.mkdir()
    for name in (".env", "notes.txt", "vocab.json"):
        (project.output / name).write_text("private")
    result = project.run("train", "--report-samples", 2, "--use-tensorboard")
    assert result.stderr.index(f"uploaded to {hub.url}/{NAME}, which is private") < result.stderr.index("Training")
    assert f"also at {hub.url}/{NAME}" in result.stdout
    repository = hub.repositories[NAME]
    assert repository.private and set(repository.files) == ADAPTER and len(repository.messages) == 1
    assert hub.count("PUT /part") > 1 and hub.tokens_at_store == []
    for name in ADAPTER - {".gitattributes", "README.md", "manifest.json", "adapter_config.json"}:
        assert repository.files[name] == (project.output / name).read_bytes()
    assert json.loads(repository.files["adapter_config.json"])["base_model_name_or_path"] == "llama"
    for private in (llama.parent, project.folder, TOKEN):
        assert not any(str(private).encode() in content for content in repository.files.values())
    assert not any(TOKEN.encode() in content for content in files_below(project.folder).values())
    card = repository.files["README.md"].decode()
    assert f'snapshot_download("{NAME}")' in card and "| Training loss |" in card

    api.snapshot_download(NAME, local_dir=project.folder / "copy")
    assert project.verify("copy") == "./copy: whole\n"
    assert project.evaluate("--lora-model-dir", NAME)["loss"] == project.evaluate()["loss"]
    assert "It was already at" in project.run("push").stdout and len(repository.messages) == 1


def test_a_merged_model_takes_the_adapters_place_and_gguf_files_join_it(trained, hub):
    trained.run("push")
    repository = hub.repositories[NAME]
    notices = trained.run("push", "--part", "merged", "--commit-message", 'A "title"\n{}').stderr
    assert "now only in its history: adapter_config.json, adapter_model.safetensors" in notices
    assert set(repository.files) == MODEL and repository.messages[-1] == 'A "title"\n{}'
    assert repository.files["model.safetensors"] == (trained.output / "merged/model.safetensors").read_bytes()
    card = repository.files["README.md"]
    assert b"library_name: transformers" in card and b"peft" not in card

    trained.run("export", "--quantization", "q5_k_m,q8_0")
    trained.run("push", "--part", "gguf")
    assert set(repository.files) == MODEL | {"model-q8_0.gguf", "model-q5_k_m.gguf", "Modelfile", "gguf_sources.json"}
    assert repository.files["Modelfile"].startswith(b"FROM ./model-q8_0.gguf\n")
    assert repository.files["README.md"] == card
    assert "holds a whole model, which an adapter must not replace" in trained.run("push", status=2).stderr


def test_gguf_files_of_earlier_weights_go_and_all_others_stay(trained, hub):
    def gguf_files():
        return {name for name in hub.repositories[NAME].files if "gguf" in name or name == "Modelfile"}

    trained.run("push", "--part", "gguf", "--quantization", "q8_0")
    hub.repositories[NAME].files["theirs.gguf"] = b"theirs"
    trained.run("push", "--part", "gguf", "--quantization", "q4_0")
    trained.run("push")
    others = {"theirs.gguf", "gguf_sources.json", "Modelfile"}
    assert gguf_files() == others | {"model-q8_0.gguf", "model-q4_0.gguf"}
    trained.run("push", "--part", "gguf", "--quantization", "q6_k", "--lora-model-dir", "out/checkpoint-1")
    assert gguf_files() == others | {"model-q6_k.gguf"}
    assert "only in its history: Modelfile, gguf_sources.json, model-q6_k.gguf" in trained.run("push").stderr
    assert gguf_files() == {"theirs.gguf"}


def test_the_users_own_modelfile_and_card_are_uploaded(trained, hub):
    counting = "{% for m in messages %}{{ loop.index }}{{ m.content }}{% endfor %}"
    push = ["push", "--part", "gguf", "--chat-template", "jinja", "--chat-template-jinja", counting]
    trained.run(*push)
    repository = hub.repositories[NAME]
    assert b"ollama" not in repository.files["README.md"] and b"\n# FROM" in repository.files["Modelfile"]
    repository.files["Modelfile"] = b"Finished on the Hub"
    trained.run(*push)
    assert repository.files["Modelfile"] == b"Finished on the Hub"

    modelfile, card = trained.output / "gguf/Modelfile", trained.output / "README.md"
    modelfile.write_text('\ufeffFROM /home/someone/model.gguf\r\nTEMPLATE "Mine"\r\n')
    assert "names a file that is not uploaded" in trained.run(*push, status=2).stderr
    modelfile.write_text('FROM ./model-q4_k_m.gguf\nTEMPLATE "Mine"\n')
    card.write_text(card.read_text().replace("## Training", "Do not eat.\n\n## Training"))
    trained.run(*push)
    assert repository.files["Modelfile"] == modelfile.read_bytes() and b"Mine" in modelfile.read_bytes()
    uploaded = repository.files["README.md"].decode()
    assert all(part in uploaded for part in ("Do not eat.", "| Seed |", "library_name: gguf", "Modelfile\n```\n"))
    assert "peft" not in uploaded and "An adapter" not in uploaded


def test_another_programs_adapter_is_not_removed(trained, hub):
    hub.repositories[NAME] = Repository(private=True)
    hub.repositories[NAME].files.update({"adapter_model.safetensors": b"theirs", "manifest.json": b'{"name": "app"}'})
    assert "holds another program's adapter" in trained.run("push", "--part", "merged", status=2).stderr


def test_a_busy_hub_and_a_token_for_one_repository_are_no_obstacle(trained, hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    hub.faults = [Fault("create", 409, message="Cannot create repo: another conflicting operation is in progress")]
    trained.run("push")
    for status in (401, 403):
        hub.faults = [Fault("create", status)]
        assert "It was already" in trained.run("push").stdout


@llama_cpp.needed
def test_a_downloaded_gguf_file_runs(trained, hub, api):
    trained.run(
        "push", "--part", "gguf", "--hub-model-id", "lamp-gguf", "--hub-revision", "v/1", "--no-hub-private-repo"
    )
    repository = hub.repositories["keeper/lamp-gguf"]
    assert not repository.private and set(repository.files) == {".gitattributes"}
    card = repository.branches["v/1"]["README.md"]
    assert b"hf download keeper/lamp-gguf model-q4_k_m.gguf Modelfile --revision v/1" in card
    api.hf_hub_download("keeper/lamp-gguf", "model-q4_k_m.gguf", revision="v/1", local_dir=trained.folder)
    ours, copy = (
        llama_cpp.last_logits(at / "model-q4_k_m.gguf", "A lamp") for at in (trained.output / "gguf", trained.folder)
    )
    assert ours.equal(copy)


def test_a_whole_model_loses_its_paths_and_replaces_earlier_shards(untrained, llama, hub):
    base = untrained.folder / "cache/models--maker--small/snapshots/abc"
    shutil.copytree(llama, base)
    for name, key in [("config.json", "_name_or_path"), ("tokenizer_config.json", "special_tokens_map_file")]:
        (base / name).write_text(json.dumps(json.loads((base / name).read_text()) | {key: "/home/someone/file"}))
    hub.repositories[NAME] = repository = Repository(private=False)
    repository.files.update({"model-00001-of-00002.safetensors": b"old", "LICENSE": b"mine", "README.md": b"Mine"})
    untrained.reconfigure(base_model=str(base), **FULL)
    assert "which is public" in untrained.run("train").stderr
    assert set(repository.files) == MODEL | {"LICENSE"} and repository.files["README.md"] == b"Mine"
    assert not any(b"someone" in content for content in repository.files.values())
    assert "has no adapter; use --part merged" in untrained.run("push", "--part", "adapter", status=2).stderr

    del repository.files["README.md"]
    untrained.run("push")
    assert b'base_model: "maker/small"' in repository.files["README.md"]
    (untrained.output / "README.md").write_text("---\nlicense: mit\n---\nEdited here")
    untrained.run("push")
    assert repository.files["README.md"].endswith(b"Edited here")


def test_a_checkpoint_goes_without_its_state_and_a_damaged_result_stays(trained, hub):
    trained.run("push", "--lora-model-dir", "out/checkpoint-1", "--chat-template", "chatml")
    files = hub.repositories[NAME].files
    assert set(files) == ADAPTER and "resume" not in json.loads(files["manifest.json"])
    assert (
        files["adapter_model.safetensors"] == (trained.output / "checkpoint-1/adapter_model.safetensors").read_bytes()
    )
    assert b"<|im_start|>" in files["chat_template.jinja"]
    (trained.output / "adapter_model.safetensors").write_bytes(trained.adapter_bytes()[:-4] + b"oops")
    assert "is damaged" in trained.run("push", status=2).stderr
    assert len(hub.repositories[NAME].messages) == 1


@pytest.mark.parametrize(
    ("variables", "options", "message"),
    [
        ({"HF_TOKEN": ""}, [], "there is no token to upload with"),
        ({"HF_TOKEN": "hf_Expired"}, [], 'refuses the token (HTTP 401, "Invalid credentials: <token>")'),
        ({"HF_TOKEN": mock_hub.READ_TOKEN}, [], "denies a new repository (HTTP 403"),
        ({"HF_TOKEN": mock_hub.READ_TOKEN}, ["--hub-model-id", "keeper/open"], "denies an upload (HTTP 403"),
        ({"HF_HUB_OFFLINE": "1"}, [], "unset HF_HUB_OFFLINE"),
        ({}, ["--hub-model-id", "stranger/lamp"], "no right to write to stranger/lamp"),
        ({}, ["--hub-model-id", "keeper/a lamp?"], "is no name of a repository"),
        ({}, ["--hub-model-id", TOKEN], "the token is given as the repository"),
        ({}, ["--hub-model-id=", "--push-to-hub"], "`hub_model_id`"),
        ({}, ["--hub-revision", ".."], "is no name of a branch"),
        ({}, ["--hub-token", TOKEN], "the token belongs in HF_TOKEN"),
        (
            {},
            ["--hub-model-id", "keeper/open", "--hub-private-repo", "--hub-revision", "new"],
            "is public, and was to be private",
        ),
        ({}, ["--hub-model-id", "keeper/open"], "holds a whole model, which an adapter must not replace"),
        ({}, ["--hub-model-id", "keeper/open", "--base-model", "keeper/Open"], "is the base model"),
    ],
)
def test_what_would_stop_the_upload_stops_the_run_before_it_starts(
    untrained, hub, monkeypatch, variables, options, message
):
    hub.repositories["keeper/open"] = Repository(private=False)
    hub.repositories["keeper/open"].files["model.safetensors"] = b"theirs"
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    errors = untrained.run("train", *options, status=2).stderr
    assert message in errors and "hf_" not in errors
    assert not untrained.output.exists() and list(hub.repositories) == ["keeper/open"]
    assert list(hub.repositories["keeper/open"].branches) == ["main"]


def test_dropped_connections_and_rate_limits_are_outlasted(trained, hub):
    limit = {"RateLimit": '"api";r=0;t=2'}
    hub.faults = [Fault("PUT /part", "drop", skip=1), Fault("batch", 429, headers=limit), Fault("/commit/", "lose")]
    notices = trained.run("push", "--part", "merged").stderr
    assert 'HTTP 429, "a planned fault"; trying again in 2 s' in notices
    assert all(fault.times == 0 for fault in hub.faults)
    weights = (trained.output / "merged/model.safetensors").read_bytes()
    repository = hub.repositories[NAME]
    assert repository.files["model.safetensors"] == weights and len(repository.messages) == 1
    assert hub.count("PUT /part") == len(weights) // mock_hub.PART_BYTES + 2


def test_a_failed_upload_loses_nothing_and_can_be_repeated(untrained, hub):
    untrained.reconfigure(lora_r=2)
    hub.faults = [Fault("/commit/", 400)]
    errors = untrained.run("train", status=1).stderr
    assert "The result is whole in out; upload it with `burnish push`" in errors and "a planned fault" in errors
    assert set(hub.repositories[NAME].files) == {".gitattributes"}
    untrained.verify()
    before = files_below(untrained.output)
    hub.ignored = (".jinja",)
    assert ".gitignore leaves out chat_template.jinja" in untrained.run("push", status=2).stderr
    hub.ignored = ()
    untrained.run("push")
    assert set(hub.repositories[NAME].files) == ADAPTER and hub.count("PUT /") == hub.count("PUT /whole") == 1
    assert files_below(untrained.output) == before


def test_a_redirect_does_not_take_the_token_along(trained, hub):
    hub.faults = [Fault("verify", 307, headers={"Location": f"{hub.store_url}/elsewhere"})]
    trained.run("push", status=2)
    assert hub.count("POST /elsewhere") == 1 and hub.tokens_at_store == []


def test_a_signal_ends_the_upload_after_training_at_once(untrained, hub):
    hub.faults = [Fault("batch", 429, headers={"Retry-After": 100})]
    with subprocess.Popen([PROGRAM, "train", "run.yml"], cwd=untrained.folder, stderr=subprocess.DEVNULL) as process:
        while not hub.count("batch") and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 128 + signal.SIGTERM
    untrained.verify()


@launchers.needs_mpi
def test_one_of_several_ranks_uploads_and_all_stop_if_it_may_not(untrained, hub):
    errors = launchers.train(untrained, launchers.mpirun(2), "--hub-model-id", "stranger/lamp", status=2).stderr
    assert "no right to write" in errors and "step 1" not in errors
    launchers.train(untrained, launchers.mpirun(2))
    assert hub.repositories[NAME].files["adapter_model.safetensors"] == untrained.adapter_bytes()
    assert hub.count("/commit/") == 1
