"""Apply each transform that is applicable, sample, and restore the draws."""

import numpy as np

from skbayes._data.dataset import Dataset
from skbayes._inference.linear.blocks import RowBlocks
from skbayes._inference.linear.censored_rows import CensoredRowSelection
from skbayes._inference.linear.compression import RowCompression
from skbayes._inference.linear.conditioning import GroupConditioning
from skbayes._inference.linear.conjugation import Conjugation
from skbayes._inference.linear.log_outcome import LogOutcome
from skbayes._inference.linear.marginalization import Marginalization
from skbayes._inference.linear.padding import Padding
from skbayes._inference.linear.rotation import Rotation
from skbayes._inference.linear.single_precision import SinglePrecision
from skbayes._inference.linear.smooth_whitening import SmoothWhitening
from skbayes._inference.linear.structure_padding import StructurePadding
from skbayes._inference.linear.swaps import CoefficientSwaps
from skbayes._inference.linear.transform import ModelTransform, Problem
from skbayes._inference.result import Fit
from skbayes._inference.tall.fit import sample_tall
from skbayes._mcmc.sampler import SamplerSettings, sample
from skbayes._model.model import Model

TRANSFORMS: tuple[ModelTransform, ...] = (
    LogOutcome(),
    RowCompression(),
    Rotation(),
    Conjugation(),
    Padding(),
    Marginalization(),
    CoefficientSwaps(),
    StructurePadding(),
    SinglePrecision(),
    RowBlocks(),
    SmoothWhitening(),
    GroupConditioning(),
    CensoredRowSelection(),
)


def apply_transforms(problem: Problem) -> list[tuple[ModelTransform, Problem]]:
    """The transforms that applied, each with the problem that it returned."""
    steps = []
    for transform in TRANSFORMS:
        if transform.is_applicable(problem):
            problem = transform.apply(problem)
            steps.append((transform, problem))
    return steps


def fit_linear(
    model: Model, data: Dataset, settings: SamplerSettings, rng: np.random.Generator
) -> Fit:
    hidden = [name for term in model.terms for name in term.hidden_variables]
    problem = Problem(model, data, settings.device)
    if run := sample_tall(problem, settings, rng, hidden):
        return Fit(model, data, run)
    steps = apply_transforms(problem)
    final = steps[-1][1]
    run, _ = sample(
        *final.create_adapter(final), settings, rng, hidden, final.real_sizes, final.cpu_driver_type
    )
    for transform, problem in reversed(steps):
        run = run._replace(draws=transform.restore_draws(run.draws, problem, rng))
    return Fit(model, data, run)
