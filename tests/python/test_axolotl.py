"""Ids and labels equal those that Axolotl 0.19.0 gave for the same rows; axolotl_cases.py records them."""

import json

import axolotl_cases
import pytest

DIGESTS = json.loads(axolotl_cases.DIGESTS.read_text())


@pytest.mark.parametrize("family", axolotl_cases.FAMILIES)
def test_ids_and_labels_are_axolotls(project, family):
    model = project.folder / "model"
    axolotl_cases.write_model(family, model)
    ours = {}
    for case in (case for name, case in axolotl_cases.NAMES if name == family):
        project.write_rows(axolotl_cases.CASES[case][1])
        settings = axolotl_cases.settings_of(family, case, model)
        if family == "mistral":  # Its template has no place for a system message, which Axolotl then drops.
            settings["datasets"][0]["may_drop"] = ["system"]
        (project.folder / "run.yml").write_text(json.dumps(settings))
        project.run("preprocess", "--dump", "dump.jsonl")
        lines = (project.folder / "dump.jsonl").read_text().splitlines()
        ours[f"{family}: {case}"] = axolotl_cases.digest(case, map(json.loads, lines))
    assert ours == {name: digest for name, digest in DIGESTS.items() if name.startswith(family)}
