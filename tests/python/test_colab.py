"""The notebook for Colab, under Jupyter."""

import json
import re

import nbclient
import nbformat
from program import PACKAGES, ROOT


def fill_in(notebook, **fields):
    """As a user of Colab's form would."""
    for name, value in fields.items():
        pattern = re.compile(rf"^{name} = .*(?=  # @param)", re.MULTILINE)
        (cell,) = [cell for cell in notebook.cells if pattern.search(cell.source)]
        cell.source = pattern.sub(f"{name} = {value!r}", cell.source)


def test_the_notebook_trains_shows_its_progress_and_saves(project, llama, monkeypatch):
    notebook = nbformat.read(ROOT / "examples/colab.ipynb", 4)
    fill_in(notebook, MODEL=str(llama), STEPS=12)
    notebook.cells.append(nbformat.v4.new_code_cell("import sys\nassert 'torch' not in sys.modules"))
    monkeypatch.setenv("PYTHONPATH", str(PACKAGES))
    monkeypatch.setenv("IPYTHONDIR", str(project.folder / "ipython"))
    nbclient.NotebookClient(
        notebook, timeout=300, coalesce_streams=True, resources={"metadata": {"path": project.folder}}
    ).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert not [output for output in outputs if output.get("name") == "stderr"]
    progress, plot = [output.data["text/html"] for output in outputs if "text/html" in output.get("data", {})]
    assert '<progress value="12" max="12"' in progress and progress.count("<svg") == 1 and plot.count("<svg") == 2
    history = json.loads((project.folder / "outputs/trainer_state.json").read_text())["log_history"]
    loss, eval_loss = ([entry[name] for entry in history if name in entry][-1] for name in ("loss", "eval_loss"))
    assert re.findall(r"<td[^>]*>([^<]*)", progress)[-3:] == ["12", f"{loss:.4f}", f"{eval_loss:.4f}"]
    assert (project.folder / "merged/config.json").exists() and list(project.folder.glob("gguf/*.gguf"))
