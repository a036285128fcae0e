"""The scripts in docs/examples."""

import re
import runpy
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV

import skbayes

DOCS = Path(__file__).parents[1] / "docs"
plt.switch_backend("agg")


def load_example(name):
    return runpy.run_path(str(DOCS / "examples" / f"{name}.py"))


def create_search_on_all_rows(estimator, grid, cv, **options):
    """A fold of fewer rows would compile a second program."""
    return GridSearchCV(estimator, grid, cv=[(np.arange(1500),) * 2], **options)


@pytest.mark.slow
def test_monotonic_example_prints_best_model_and_saves_documented_figures(tmp_path, capsys):
    load_example("monotonic")["main"](["--output", str(tmp_path / "new")])
    assert re.search(r"^monotonic +0 ", capsys.readouterr().out, re.MULTILINE)
    saved = {path.name for path in (tmp_path / "new").iterdir()}
    assert saved == {path.name for path in (DOCS / "images").glob("monotonic*.png")}
    assert not plt.get_fignums()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::skbayes.exceptions.SamplingWarning")
@pytest.mark.parametrize(
    ("name", "options", "pattern"),
    [
        ("survey", [], r"larger in women by 2\d points \(1\d to 3\d\)"),
        (
            "credit",
            ["--draws", "100"],
            r"Declined.*\n.*reasons are debt to income and years employed",
        ),
    ],
)
def test_example_prints_its_conclusion_and_saves_documented_figures(
    name, options, pattern, tmp_path, capsys, monkeypatch
):
    classifier = partial(skbayes.BayesianLogisticClassifier, chains=2, tune=150)
    monkeypatch.setattr("skbayes.BayesianLogisticClassifier", classifier)
    monkeypatch.setattr("sklearn.model_selection.GridSearchCV", create_search_on_all_rows)
    load_example(name)["main"](["--output", str(tmp_path), *options])
    assert re.search(pattern, capsys.readouterr().out)
    saved = {path.name for path in tmp_path.glob("*.png")}
    assert saved == {path.name for path in (DOCS / "images").glob(f"{name}*.png")}


def test_monotonic_example_reads_icf_file(tmp_path):
    table = pd.DataFrame({"b122": [0, 1], "d450": [1, 2], "d455": [3, 0], "phcs": [44.3, 21.1]})
    table.to_csv(tmp_path / "icf.csv", index=False)
    X, y, ordinal = load_example("monotonic")["read_icf"](tmp_path / "icf.csv")
    assert list(X) == ordinal == ["d450", "d455"]
    assert y.tolist() == [44.3, 21.1]
