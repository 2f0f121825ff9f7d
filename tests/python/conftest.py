import os
import sys

import pytest
from program import PACKAGES, Project

os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}  # No test reports to anyone.
sys.path.insert(0, str(PACKAGES))
pytest.register_assert_rewrite("judge")


@pytest.fixture(scope="session", autouse=True)
def data_cache(tmp_path_factory):
    """Keeps tokenised data out of the user's own cache."""
    os.environ["BURNISH_DATA_CACHE"] = str(tmp_path_factory.mktemp("data-cache"))


@pytest.fixture(scope="session", autouse=True)
def no_token(tmp_path_factory):
    """Without a token nothing can be uploaded. Only `hub` gives one, with an endpoint on this machine."""
    for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
        os.environ.pop(name, None)
    os.environ["HF_TOKEN_PATH"] = str(tmp_path_factory.mktemp("login") / "token")


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A mock_hub.Hub, to which Burnish then uploads."""
    import mock_hub

    with mock_hub.Hub() as running:
        for name, value in {"ENDPOINT": running.url, "TOKEN": mock_hub.TOKEN, "HUB_CACHE": tmp_path / "hub"}.items():
            monkeypatch.setenv(f"HF_{name}", str(value))
        yield running


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def written_on_demand(write, root):
    def folder_of(name):
        if not (root / name).exists():
            write(name, root / name)
        return root / name

    return folder_of


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Gives the folder of one of tiny_models.MODELS, written when it is first asked for."""
    import tiny_models

    return written_on_demand(tiny_models.write, tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def vision_model(tmp_path_factory):
    """The same for tiny_vision.MODELS."""
    import tiny_vision

    return written_on_demand(tiny_vision.write, tmp_path_factory.mktemp("vision-models"))


@pytest.fixture
def llama(tiny_model):
    return tiny_model("llama")


def download(name):
    """The folder of a small published model, in the Hub's cache."""
    from huggingface_hub import hf_hub_download

    try:
        for file in ("config", "generation_config", "special_tokens_map", "tokenizer", "tokenizer_config"):
            hf_hub_download(name, f"{file}.json")
        return os.path.dirname(hf_hub_download(name, "model.safetensors"))
    except OSError as error:
        pytest.skip(f"{name} could not be downloaded: {error}")


@pytest.fixture(scope="session")
def pretrained():
    return download("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def pretrained_base():
    return download("HuggingFaceTB/SmolLM2-135M")
