import os

import pytest
from program import Project

os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
pytest.register_assert_rewrite("judge")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Gives the folder of one of tiny_models.MODELS, written when it is first asked for."""
    import tiny_models

    root = tmp_path_factory.mktemp("models")

    def folder_of(name):
        if not (root / name).exists():
            tiny_models.write(name, root / name)
        return root / name

    return folder_of
