"""The Optuna study of the peer, which the replay and the live comparison share."""

import warnings
from typing import Any

from fer_lab.search.space import Dimension, Space

PRUNER_NAMES = ("no pruner", "percentile", "hyperband")

_STARTUP_TRIAL_COUNT = 4


def _make_distribution(dimension: Dimension) -> Any:
    from optuna import distributions

    if dimension.kind == "categorical":
        return distributions.CategoricalDistribution(dimension.choices)
    assert dimension.low is not None and dimension.high is not None
    if dimension.kind == "integer":
        return distributions.IntDistribution(int(dimension.low), int(dimension.high))
    return distributions.FloatDistribution(dimension.low, dimension.high, dimension.kind == "log")


def make_distributions(space: Space) -> dict[str, Any]:
    return {name: _make_distribution(dimension) for name, dimension in space.dimensions.items()}


def create_study(
    space: Space,
    pruner_name: str,
    epoch_count: int,
    seed: int,
    worker_index: int = 0,
    storage: Any = None,
) -> Any:
    """Create or load a study with multivariate TPE. The first worker enqueues the defaults."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    pruners = {
        "no pruner": optuna.pruners.NopPruner(),
        "percentile": optuna.pruners.PercentilePruner(75, _STARTUP_TRIAL_COUNT),
        "hyperband": optuna.pruners.HyperbandPruner(max(epoch_count // 9, 1), epoch_count),
    }
    with warnings.catch_warnings(action="ignore"):  # that these options are experimental
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=_STARTUP_TRIAL_COUNT,
            multivariate=True,
            constant_liar=True,
            seed=1000 * seed + worker_index,
        )
    study = optuna.create_study(
        study_name=f"seed {seed}",  # Hyperband assigns trials to brackets by hashing this name
        storage=storage,
        sampler=sampler,
        pruner=pruners[pruner_name],
        direction="maximize",
        load_if_exists=True,
    )
    if worker_index == 0:
        study.enqueue_trial({name: space.defaults[name] for name in space.dimensions})
    return study
