"""The integrator and the step-size choice that wide models use."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpyro.infer.hmc_util import IntegratorState

from skbayes import BayesianLogisticClassifier
from skbayes._backend.devices import find_device, use_device
from skbayes._mcmc.integrators import FOUR_STAGES
from skbayes._mcmc.multirate import MultirateSplitting
from skbayes._mcmc.nuts import NUTSKernel
from skbayes._mcmc.splitmix import SPLITMIX


def advance_substeps(splitting, potential, position, momentum, step_size):
    energy, gradient = jax.value_and_grad(potential)(position)
    step = splitting.build_step(potential, abs(step_size) / 3, 3)
    return step(step_size, None, IntegratorState(position, momentum, energy, gradient))[:2]


# The number of halvings changes along the trajectories of the multirate splitting.
@pytest.mark.parametrize(
    "splitting", [MultirateSplitting(indices=(0,), slopes=(5.0,)), FOUR_STAGES]
)
def test_splitting_is_reversible_preserves_volume_and_is_exact_for_a_standard_normal(splitting):
    advance = partial(advance_substeps, splitting)
    x, p = np.array([0.3, -1.2]), np.array([0.8, 0.5])

    def compute_potential(x):
        return jnp.logaddexp(0, 3 * x[0] - x[1]) + x @ x

    @jax.jit
    def evaluate(x, p):
        rotated = advance(lambda x: x @ x / 2, x, p, 1.5)
        restored = advance(compute_potential, *advance(compute_potential, x, p, 0.7), -0.7)
        jacobian = jax.jacfwd(lambda v: jnp.stack(advance(compute_potential, *v, 0.7)))
        return rotated[0], restored, jacobian(jnp.stack([x, p])).reshape(4, 4)

    with use_device(find_device("cpu")):
        rotated, restored, jacobian = jax.tree.map(np.asarray, evaluate(x, p))
    assert_allclose(rotated, x * np.cos(1.5) + p * np.sin(1.5))
    assert_allclose(restored, (x, p))
    assert_allclose(np.linalg.det(jacobian), 1)


@dataclass(frozen=True)
class NormalTarget:
    sd: float = 1.0

    def build_context(self, hyperparameters, data, metric):
        return ()

    def evaluate(self, position, context, data, metric):
        return position @ position / (2 * self.sd**2), {"coef": position}


def sample_transitions(kernel, start, step_size, *arguments):
    """Return the positions and step counts after one transition from each row of `start`."""

    def transition(key, position):
        state = kernel.init(position, np.zeros(0), *arguments)
        key = jax.random.wrap_key_data(key, impl=SPLITMIX)
        state, info = kernel.step(key, state, jnp.array([step_size, 0.0]), *arguments)
        return state.point.z, info.step_count

    keys = np.random.default_rng(1).integers(2**32, size=(len(start), 2), dtype=np.uint32)
    with use_device(find_device("cpu")):
        return map(np.asarray, jax.jit(jax.vmap(transition))(keys, start))


@pytest.mark.parametrize(("step_size", "step_counts"), [(0.2, (5, 15)), (0.9, (3, 3))])
def test_leaves_of_substeps_keep_the_target_and_move_at_a_whole_period(step_size, step_counts):
    """The target's period is the longest single leaf, which the larger step size gives."""
    sd, count = 2.4 / (2 * np.pi), 40_000
    kernel = NUTSKernel(NormalTarget(sd), 2.7, splitting=FOUR_STAGES)
    start = np.random.default_rng(0).normal(0, sd, (count, 1))
    end, steps = sample_transitions(kernel, start, step_size, None, None)
    assert step_counts[0] <= steps.min()
    assert steps.max() == step_counts[1]
    assert np.corrcoef(start[:, 0], end[:, 0])[0, 1] < 0.8
    change = end**2 - start**2
    assert abs(change.mean()) < 4 * change.std() / np.sqrt(count)


class FunnelTarget(NormalTarget):
    """v ~ Normal(0, 1), and x ~ Normal(0, exp(-v)), whose log curvature is 2 v."""

    def evaluate(self, position, context, data, metric):
        v, x = position
        return (v**2 + x**2 * jnp.exp(2 * v)) / 2 - v, {}


def test_multirate_substeps_keep_a_funnel_and_move_in_its_neck():
    """One transition from exact draws. With slopes of 0 no substep is halved."""
    count, rng = 40_000, np.random.default_rng(0)
    v = rng.normal(size=count)
    start = np.column_stack([v, rng.normal(size=count) * np.exp(-v)])
    moved_shares = []
    for slope in 0.0, 2.0:
        kernel = NUTSKernel(
            FunnelTarget(), 3.0, splitting=MultirateSplitting(indices=(0,), slopes=(slope,))
        )
        end, _ = sample_transitions(kernel, start, 0.4, None, None)
        for change in end[:, 0] - v, end[:, 0] ** 2 - v**2:
            assert abs(change.mean()) < 4 * change.std() / np.sqrt(count)
        moved_shares.append((end[:, 0] != v)[v > 2].mean())
    assert moved_shares[0] < 0.3
    assert moved_shares[1] > 0.9


def test_single_leaf_decorrelates_the_squares_of_a_standard_normal():
    """Their correlation raises the folded R-hat, which causes retries in a wide model."""
    kernel = NUTSKernel(NormalTarget(), 4.5, splitting=FOUR_STAGES)
    start = np.random.default_rng(0).normal(size=(40_000, 1))
    end, _ = sample_transitions(kernel, start, 0.9, None, None)
    assert np.corrcoef(start[:, 0], end[:, 0])[0, 1] < -0.4
    assert np.corrcoef(start[:, 0] ** 2, end[:, 0] ** 2)[0, 1] < 0.35


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::skbayes.exceptions.SamplingWarning")
def test_wide_horseshoe_accepts_proposals_in_the_upper_tail_of_its_scale():
    """Correlated columns that separate the classes make that tail long and stiff."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 600)) + 2 * rng.normal(size=(40, 1))
    model = BayesianLogisticClassifier(prior="horseshoe", chains=2, random_state=0)
    data = model.fit(X, X[:, 0] > 0).idata_
    scale = data.posterior["prior_scale"].values[:, :-1]
    acceptance = data.sample_stats["acceptance_rate"].values[:, 1:]
    assert acceptance[scale > np.quantile(scale, 0.95)].mean() > 0.9
