"""The training loop that the networks share."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sdrx.plugin import Array, Block, Problem, iterations
from sdrx_plugins.deep import descent
from sdrx_plugins.deep.network import Network, padded, padded_size
from sdrx_plugins.deep.rows import TrainingRows, is_labelled
from sdrx_plugins.deep.targets import Targets

#: The steps in a round: one compiled call, and one look at the held-out rows.
ROUND = 50
#: From this many rows, minibatches are four times as large.
MANY_ROWS = 5000
# And again from this many, or their noise would outweigh the sampling error of a projection. A
# round of such minibatches must stay small in memory, which limits their width.
_VAST_ROWS, _VAST_WIDTH = 200_000, 256
_RATE = 0.02
# The fewest rounds to wait for a gain, and to finish in.
_PATIENCE = 10
# Much data can show weak signals, so it is given more: some epochs, up to a limit.
_WAITING_EPOCHS, _MOST_PATIENCE, _FINISHING_EPOCHS = 2, 40, 20
_HELD_BATCHES = 8
# A fall in the loss is a gain if it passes this share of the loss, plus a little.
_GAIN, _LEAST_GAIN = 0.01, 3e-5
# A search that is cut short has failed if its last third gained more than this.
_UNFINISHED = 0.005


class Trainer:
    """Trains networks on one problem, in stages, and keeps the record of it.

    `x_weight` multiplies a row's loss on x, and `latent` coordinates are given noise. A stage's
    `prior` is the precision of a normal prior on the weights.
    """

    def __init__(
        self,
        problem: Problem,
        loss: descent.Loss,
        max_steps: int,
        x_weight: float = 0.0,
        latent: int = 0,
    ) -> None:
        self._problem, self._loss, self._x_weight, self._latent = problem, loss, x_weight, latent
        self._max_rounds = math.ceil(max_steps / ROUND)
        self._size = 64 if problem.n_rows < MANY_ROWS else 256
        if problem.n_rows >= _VAST_ROWS and problem.p <= _VAST_WIDTH and not latent:
            self._size *= 4
        self.rng = np.random.default_rng(problem.seed)
        self.targets = Targets(problem)
        self.rows = TrainingRows(problem, _HELD_BATCHES * self._size, unlabelled_too=bool(latent))
        #: What x is multiplied by, for a mean variance of 1.
        self.scale = math.sqrt(problem.p / problem.covariance.trace())
        self._held = self._held_batch()
        self._take = self._minibatches(hold_out=True)
        self._losses: list[float] = []
        self._least = math.inf
        self._useful_rounds = self._steps = 0
        self._converged = True

    def search(
        self, networks: list[Network], prior: float, *, alternate: bool = False
    ) -> list[Network]:
        """Descend until the held-out loss stops falling, and give the networks with the least."""
        run = self._descent(networks, prior, alternate)
        patience = max(_PATIENCE, min(self._rounds(_WAITING_EPOCHS), _MOST_PATIENCE))
        best, mark, useful, losses = networks, math.inf, 0, [math.inf]
        for done in iterations(range(1, self._max_rounds + 1), "round"):
            networks, loss = run(np.full(ROUND, _RATE))
            if loss < min(losses):
                best, self._least = networks, loss
            if loss < mark - _GAIN * loss - _LEAST_GAIN:
                mark, useful = loss, done
            losses.append(loss)
            if done - useful >= max(patience, useful // 3):
                self._converged = True
                break
        else:
            self._converged = min(losses[: 2 * len(losses) // 3]) - min(losses) < _UNFINISHED
        self._losses += losses[1:]
        self._useful_rounds = useful
        return best

    def finish(
        self, networks: list[Network], prior: float, *, alternate: bool = False
    ) -> list[Network]:
        """The last stage: descend on every row, held-out ones too, as the rate falls to zero."""
        rounds = max(_PATIENCE, self._useful_rounds // 2, self._rounds(_FINISHING_EPOCHS))
        rounds = min(rounds, math.ceil(self._max_rounds / 2))
        self._take = self._minibatches(hold_out=False)
        run = self._descent(networks, prior, alternate)
        for rates in iterations(np.linspace(_RATE, 0, rounds * ROUND).reshape(rounds, -1), "round"):
            networks, _ = run(rates)
        return networks

    def record(self) -> dict[str, Any]:
        """The arguments of an `Estimate` that tell how training went."""
        total, read = self._problem.n_rows, self.rows.rows_read
        notes = []
        if self.rows.n_labelled < total:
            notes.append(f"Samples used without a label: {total - self.rows.n_labelled}.")
        if read < total:
            notes.append(
                f"Training did not see every sample: its longest pass read {read} of {total}. "
                "A larger max_steps lets it read more."
            )
        details = {"steps": self._steps, "held_out_loss": (("round",), np.array(self._losses))}
        return {"details": details, "notes": notes, "converged": self._converged}

    def _rounds(self, epochs: int) -> int:
        return math.ceil(epochs * self._problem.n_rows / (self._size * ROUND))

    def _descent(
        self, networks: list[Network], prior: float, alternate: bool
    ) -> Callable[[Array], tuple[list[Network], float]]:
        """A function that takes a round of steps at given rates: its mean networks, their loss."""
        layers = [layer for network in networks for layer in network]
        shapes = tuple(tuple((a.shape[0], a.shape[1]) for a in network) for network in networks)
        flat = np.concatenate([layer.ravel() for layer in layers])
        weights = np.concatenate([np.arange(a.size) < a[:-1].size for a in layers])
        state = descent.start(flat)
        half_epoch = min(max(1, self._problem.n_rows // (2 * self._size)), ROUND)

        def run(rate: Array) -> tuple[list[Network], float]:
            nonlocal flat, state
            # A column for the first network, and one for the others.
            rates = np.column_stack([rate, rate])
            if alternate:
                firsts_turn = (self._steps + np.arange(ROUND)) // half_epoch % 2 == 1
                rates *= np.column_stack([firsts_turn, ~firsts_turn])
            flat, state, mean, loss = descent.descend(
                self._loss,
                shapes,
                self.targets.classes,
                flat,
                state,
                weights * np.float32(prior * self._prior_share()),
                self._take(),
                rates.astype(np.float32),
                self._held,
            )
            self._steps += ROUND
            return descent.unflattened(shapes, np.asarray(mean), np.split), float(loss)

        return run

    def _prior_share(self) -> float:
        """The prior's share of a row's loss. With less noise in y, the data count for more."""
        noise = min(2 * self._least, 1.0)
        return noise / (self._problem.n * self.rows.labelled_share)

    def _minibatches(self, *, hold_out: bool) -> Callable[[], descent.Batch]:
        """A function that gives the minibatches of a round."""
        rows, size = self.rows, self._size
        everything = rows.stream(self.rng, hold_out=hold_out)
        apart = rows.labels_apart
        labelled = rows.stream(self.rng, hold_out=hold_out, labelled=True) if apart else everything

        def take() -> descent.Batch:
            count = ROUND * size
            if apart:
                # Every second row is there for its label, however rare labels are.
                both = Block.joined([everything(count // 2), labelled(count // 2)])
                block = both[np.arange(count).reshape(2, -1).T.ravel()]
                for_y = np.arange(count) % 2 * 2.0
                for_x = 2 - for_y
            else:
                block = everything(count)
                for_x, for_y = np.ones(count), is_labelled(block) / rows.labelled_share
            batch = self._batch(block, for_x / size, for_y / size, count)
            return descent.Batch(*(part.reshape(ROUND, size, *part.shape[1:]) for part in batch))

        return take

    def _held_batch(self) -> descent.Batch:
        """With too few labels to hold one out, those in training are watched."""
        block = self.rows.held
        if not is_labelled(block).any():
            block = Block.joined([block, self.rows.sample])
        for_y = block.w * is_labelled(block)
        length = _HELD_BATCHES * self._size
        return self._batch(block, block.w / block.w.sum(), for_y / for_y.sum(), length)

    def _batch(self, block: Block, for_x: Array, for_y: Array, length: int) -> descent.Batch:
        noise = self.rng.standard_normal((len(block), self._latent), np.float32)
        return descent.Batch(
            padded(block.x * self.scale, length, padded_size(self._problem.p)),
            padded(self.targets(block.y), length, padded_size(self.targets.size)),
            padded(noise, length, padded_size(self._latent)),
            padded(for_x * self._x_weight, length),
            padded(for_y, length),
        )
