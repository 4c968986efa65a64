"""Groups candidates into populations, and trains each population until all its members stop."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import batched, islice
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from fer_lab.data.task import Task
from fer_lab.models.base import (
    OUTPUT_RANGE,
    Curve,
    Fit,
    ShouldStop,
    Stop,
    compute_epoch_metrics,
    derive_checkpoint_path,
)
from fer_lab.models.recipe import Architecture, Recipe
from fer_lab.training.checkpoint import Checkpoint
from fer_lab.training.loop import append_to_curve, sample_validation_examples
from fer_lab.training.population import MAX_MEMBERS, MIN_VECTORIZED_MEMBERS
from fer_lab.training.population.batches import EpochPlan, generate_epoch_plans
from fer_lab.training.population.classifier import MemberClassifier
from fer_lab.training.population.program import Program, State, read_state, select_dtype_policy
from fer_lab.training.state import prepare_training_state
from fer_lab.training.step import DEVICE, Trainer

type Design = tuple[Architecture, Recipe]


class _TrainerKey(NamedTuple):
    """Determines a trainer, apart from the values of its variables."""

    architecture: Architecture
    class_count: int
    image_shape: tuple[int, ...]
    overrides_dropout: bool
    setting_names: tuple[str, ...]


@dataclass(frozen=True)
class _KeyedTrainer:
    """Lets a program outlive the trainer's entry in the smaller cache of `training.state`."""

    key: _TrainerKey
    trainer: Trainer = field(compare=False)


@lru_cache(maxsize=32)
def _get_program(keyed_trainer: _KeyedTrainer, dtype_policy: str) -> Program:
    return Program(keyed_trainer.trainer, dtype_policy)


def _make_trainer_key(design: Design, task: Task) -> _TrainerKey:
    architecture, recipe = design
    return _TrainerKey(
        architecture,
        task.classes,
        task.train.images.shape[1:],
        recipe.keep_probability is not None,
        tuple(recipe.optimizer_settings),
    )


@dataclass(eq=False)
class _Member:
    """A candidate in training. To a `Checkpoint` it is a variable whose value is `state`."""

    recipe: Recipe
    state: State
    curve: Curve = field(default_factory=dict)
    stop: Stop | None = None
    seconds: float = 0.0

    @property
    def epoch_count(self) -> int:
        return len(self.curve.get("loss", ()))

    @property
    def is_active(self) -> bool:
        return self.stop is None and self.epoch_count < self.recipe.epochs

    @property
    def shape(self) -> tuple[int, ...]:
        return self.state.shape

    def numpy(self) -> NDArray[np.uint32]:
        return np.asarray(self.state)

    def assign(self, state: NDArray[np.uint32]) -> None:
        self.state = state

    def compute_rates(self) -> list[float]:
        """Return the learning rate of each step of the next epoch."""
        first_step = self.epoch_count * self.recipe.steps_per_epoch
        steps = range(first_step, first_step + self.recipe.steps_per_epoch)
        return [self.recipe.learning_rate(step) for step in steps]


class _Population:
    """Up to `MAX_MEMBERS` designs with equal trainers, batch sizes and steps per epoch."""

    def __init__(self, designs: Sequence[Design], task: Task, should_stop: ShouldStop) -> None:
        self._task = task
        self._should_stop = should_stop
        self._members = []
        # On a GPU, each small operation of Keras's on a variable would be compiled.
        with jax.default_device(jax.devices("cpu")[0]):
            for architecture, recipe in designs:
                trainer = prepare_training_state(architecture, recipe, task).trainer
                self._members.append(_Member(recipe, read_state(trainer)))
        keyed_trainer = _KeyedTrainer(_make_trainer_key(designs[0], task), trainer)
        self._program = _get_program(keyed_trainer, select_dtype_policy())
        self._examples = jax.device_put((task.train.images, task.train.labels.astype(np.int32)))
        self._validation_sample = sample_validation_examples(task, recipe)

    def train(self) -> list[Fit]:
        """Return each member's fit, resuming from the task's checkpoint if that exists."""
        checkpoint = Checkpoint(self._task.checkpoint, self._members)
        self._restore_curves(checkpoint.restore())
        first_epoch = max(member.epoch_count for member in self._members)
        plan_streams = self._open_plan_streams(first_epoch)

        def draw_plans(members: Sequence[_Member]) -> dict[float, EpochPlan]:
            strengths = {member.recipe.augment_strength for member in members}
            return {strength: next(plan_streams[strength]) for strength in strengths}

        active = [member for member in self._members if member.is_active]
        with ThreadPoolExecutor(1) as prefetcher:
            next_plans = prefetcher.submit(draw_plans, active)
            while active:
                plans = next_plans.result()
                next_plans = prefetcher.submit(draw_plans, active)
                is_vectorized = len(active) >= MIN_VECTORIZED_MEMBERS
                for members in batched(active, MAX_MEMBERS if is_vectorized else 1):
                    self._train_epoch(members, plans)
                if active := [member for member in active if member.is_active]:
                    checkpoint.save_if_due(self._merge_curves(), 0)
        return [self._make_fit(member) for member in self._members]

    def _open_plan_streams(self, first_epoch: int) -> dict[float, Iterator[EpochPlan]]:
        """Members with equal `augment_strength` share their batches."""
        input_size = self._program.trainer.network.input_shape[1]
        streams: dict[float, Iterator[EpochPlan]] = {}
        for member in self._members:
            strength = member.recipe.augment_strength
            task = replace(self._task, augment=self._task.augment.scale(strength))
            plans = generate_epoch_plans(task, member.recipe, input_size)
            streams[strength] = islice(plans, first_epoch, None)
        return streams

    def _train_epoch(self, members: Sequence[_Member], plans: dict[float, EpochPlan]) -> None:
        """Train `members` in one call. Each is charged an equal part of its time."""
        program = self._program
        start_time = time.perf_counter() - program.compile_seconds
        padding = [members[0]] * (MAX_MEMBERS - len(members)) if len(members) > 1 else []
        lanes = [*members, *padding]
        rates = [member.compute_rates() for member in lanes]
        states, metrics = program.train_epoch(
            [member.state for member in lanes],
            [plans[member.recipe.augment_strength] for member in lanes],
            [np.array(member_rates, np.float32) for member_rates in rates],
            self._examples,
        )
        for lane, (loss, accuracy) in enumerate(np.asarray(metrics)[: len(members)].tolist()):
            members[lane].state = states[lane]
            epoch_metrics = {"loss": loss, "accuracy": accuracy, "learning_rate": rates[lane][-1]}
            self._finish_epoch(members[lane], epoch_metrics)
        seconds = time.perf_counter() - program.compile_seconds - start_time
        for member in members:
            member.seconds += seconds / len(members)

    def _finish_epoch(self, member: _Member, metrics: dict[str, float]) -> None:
        if self._validation_sample is not None:
            views = member.recipe.views
            first_view = None if views is None else views[:1]
            classifier = MemberClassifier(self._program, member.state, first_view)
            probabilities = classifier.predict(self._validation_sample.images)
            metrics |= compute_epoch_metrics(self._validation_sample.labels, probabilities)
        append_to_curve(member.curve, metrics)
        member.stop = self._should_stop(member.curve, member.recipe.epochs)

    def _merge_curves(self) -> Curve:
        """Return all curves and training times under the keys "<member index>/<name>"."""
        return {
            f"{index}/{name}": values
            for index, member in enumerate(self._members)
            for name, values in {**member.curve, "seconds": [member.seconds]}.items()
        }

    def _restore_curves(self, merged_curves: Curve) -> None:
        for key, values in merged_curves.items():
            index, name = key.split("/")
            self._members[int(index)].curve[name] = values
        for member in self._members:
            if member.curve:
                [member.seconds] = member.curve.pop("seconds")
                member.stop = self._should_stop(member.curve, member.recipe.epochs)

    def _make_fit(self, member: _Member) -> Fit:
        trainer = self._program.trainer
        if trainer.optimizer.use_ema:  # as in `train_network`
            self._program.assign_state(member.state)
            trainer.optimizer.finalize_variable_values(trainer.trainable_weights)
            member.state = read_state(trainer)
        state = jax.device_put(member.state)
        classifier = MemberClassifier(self._program, state, member.recipe.views)
        member.curve.pop(OUTPUT_RANGE, None)
        return Fit(classifier, member.curve, member.stop, DEVICE, member.seconds)


def _train_or_split(
    designs: Sequence[Design], indices: list[int], task: Task, should_stop: ShouldStop
) -> Iterator[tuple[int, Fit]]:
    """Train the designs at `indices` together, or in halves if the device runs out of memory."""
    checkpoint = derive_checkpoint_path(task.checkpoint, indices)
    population_task = replace(task, checkpoint=checkpoint)
    try:
        fits = _Population([designs[i] for i in indices], population_task, should_stop).train()
    except jax.errors.JaxRuntimeError as error:
        if len(indices) == 1 or "RESOURCE_EXHAUSTED" not in str(error):
            raise
    else:
        yield from zip(indices, fits, strict=True)
        return
    middle = len(indices) // 2
    for half in (indices[:middle], indices[middle:]):
        yield from _train_or_split(designs, half, task, should_stop)


def train_population(
    designs: Sequence[Design], task: Task, should_stop: ShouldStop
) -> Iterator[tuple[int, Fit]]:
    """Yield the index and the fit of each of `designs`, as `train_network` would train it.

    A member that stops or diverges leaves its population at the end of that epoch. Members affect
    each other only by rounding, since their number selects the compiled program.
    """
    groups = defaultdict(list)
    for index, design in enumerate(designs):
        _, recipe = design
        key = (_make_trainer_key(design, task), recipe.batch_size, recipe.steps_per_epoch)
        groups[key].append(index)
    for group in groups.values():
        for indices in batched(group, MAX_MEMBERS):
            yield from _train_or_split(designs, list(indices), task, should_stop)
