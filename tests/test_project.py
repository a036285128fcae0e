"""The layering of the package, and the code in its docstrings and manual."""

import ast
import doctest
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import skbayes
from skbayes._posterior.loo import LOOResult
from tests.conftest import ESTIMATORS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# For each subpackage: the parts of skbayes that it may import, and the libraries that it may not.
LAYERS = {
    "_data": ("", "jax numpyro pymc pytensor"),
    "_model": ("_data", "jax numpyro sklearn"),
    "_backend": (
        "_data.dataset _model.differentiated _model.sparse _model.sparse_product",
        "numpyro sklearn",
    ),
    "_mcmc": ("_data.dataset _backend", "pymc pytensor sklearn"),
    "_posterior": ("_data _model _backend _mcmc.diagnostics", "numpyro pymc sklearn"),
    "_inference": ("_data _model _backend _mcmc _posterior", "sklearn"),
    "_io": ("_data _model _mcmc.diagnostics _mcmc.settings", "jax numpyro pymc pytensor sklearn"),
    "_estimators": (
        "_data _model _backend _mcmc _posterior _inference _io exceptions",
        "jax numpyro pymc pytensor",
    ),
    "inspection": ("_data _model _posterior _estimators", "jax numpyro pymc pytensor"),
    "plots": (
        "_data _model _posterior _estimators _comparison inspection",
        "jax numpyro pymc pytensor",
    ),
}
LAZY_MODULES = {
    "skbayes._lazy.pm": "pymc",
    "skbayes._lazy.pt": "pytensor.tensor",
    "skbayes._lazy.pytensor": "pytensor",
}
plt.switch_backend("agg")


def find_imports(directory):
    for path in directory.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)


def extract_code(text):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE))


def test_every_subpackage_has_a_layer():
    assert {path.parent.name for path in ROOT.glob("skbayes/*/__init__.py")} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_follow_the_layers(layer):
    allowed, forbidden = (names.split() for names in LAYERS[layer])
    prefixes = tuple(f"skbayes.{name}." for name in (layer, "_lazy", *allowed))
    imported = {LAZY_MODULES.get(name, name) for name in find_imports(ROOT / "skbayes" / layer)}
    assert "numpy" in imported
    assert not {name for name in imported if name.split(".")[0] in forbidden}
    assert not {n for n in imported if n.startswith("skbayes") and not n.startswith(prefixes)}


@pytest.mark.parametrize(
    "item",
    [
        *(getattr(skbayes, name) for name in ESTIMATORS),
        *(getattr(skbayes.inspection, name) for name in skbayes.inspection.__all__),
        skbayes.compare,
        skbayes.model_selection.LOOSearchCV,
        skbayes.exceptions.SamplingWarning,
        LOOResult,
    ],
)
def test_docstring_examples(item):
    test = doctest.DocTestParser().get_doctest(item.__doc__, {}, item.__name__, None, None)
    result = doctest.DocTestRunner().run(test)
    assert result.attempted
    assert not result.failed


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_parameter_is_documented(name):
    estimator = getattr(skbayes, name)
    reference = (ROOT / "docs" / "api.md").read_text()
    for parameter in estimator().get_params():
        assert f"{parameter} : " in estimator.__doc__
        assert f"`{parameter}" in reference


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.slow
def test_manual_code_runs_and_links_resolve(page, tmp_path, monkeypatch):
    text = page.read_text()
    monkeypatch.chdir(tmp_path)
    exec(extract_code(text), {})
    plt.close("all")
    for target in re.findall(r"\]\(([^)#:]+)[)#]", text):
        assert (page.parent / target).exists()


@pytest.mark.slow
def test_code_of_released_manuals_still_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sections = (ROOT / "tests" / "saved" / "manual_0_1.md").read_text().split("\n## ")[1:]
    assert len(sections) == 9
    current = [extract_code(page.read_text()) for page in PAGES]
    for code in map(extract_code, sections):
        # The test above runs the code that the current manual still has.
        if not any(page_code.startswith(code) for page_code in current):
            exec(code, {})
    plt.close("all")
