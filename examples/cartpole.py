"""Actor processes play CartPole into a table, while a learner samples it by priority."""

import copy
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import click
import gymnasium
import numpy as np
import torch
from matplotlib.figure import Figure
from numpy.typing import NDArray
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import kernelwire as kw
from common import OUT, address_option, check, connect

ACTORS, BATCH, WINDOW, DISCOUNT, SMOOTHING = 2, 64, 3, 0.99, 20
# The learner publishes its weights after so many updates, and each actor then takes so many steps.
ROUND_UPDATES, ROUND_STEPS = 50, 150
COLUMNS = {
    "state": ((4,), "float32"),
    "action": ((), "int64"),
    "next_state": ((4,), "float32"),
    "fell": ((), "bool"),
}


def network() -> nn.Module:
    """From a state to the value of each action."""
    return nn.Sequential(
        nn.Linear(4, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2)
    )


@torch.no_grad()
def act(address: str, session: str, rounds: int, seed: int) -> None:
    torch.set_num_threads(1)
    game, values, rng = gymnasium.make("CartPole-v1"), network(), np.random.default_rng(seed)
    (state, _), steps = game.reset(seed=seed), 0
    with kw.connect(address) as k, k.attach(session) as s, s.table("replay").writer() as replay:
        # The ring keeps one row, so an actor that falls behind skips to the newest weights.
        for round_number, (weights,) in s.follow("weights", start=0):
            vector_to_parameters(torch.from_numpy(weights), values.parameters())
            for _ in range(ROUND_STEPS if round_number else 4 * ROUND_STEPS):
                explores = rng.random() < max(1 - round_number / 20, 0.03)
                action = int(rng.integers(2) if explores else values(torch.tensor(state)).argmax())
                next_state, _, fell, timed_out, _ = game.step(action)
                row = {"state": state, "action": action, "next_state": next_state, "fell": fell}
                replay.append(row, priority=2.0)  # Above most, so that it is soon drawn.
                state, steps = next_state, steps + 1
                if fell or timed_out:
                    replay.end_episode()
                    s.copy_index("returns", steps)  # Each step earns 1.
                    (state, _), steps = game.reset(), 0
            if round_number == rounds - 1:
                return


def learn(s: kw.Session, replay: kw.Table, rounds: int) -> None:
    """Double Q-learning from prioritized windows. Each step learns from its window's end."""
    # For each of its steps: the discount to that end, and the rewards on the way, which are all 1.
    discounts = DISCOUNT ** torch.arange(WINDOW, 0, -1)
    rewards = (1 - discounts) / (1 - DISCOUNT)
    values = network()
    optimizer = torch.optim.Adam(values.parameters(), 1e-3)
    for _ in range(rounds):
        s.copy_index("weights", parameters_to_vector(values.parameters()))
        target = copy.deepcopy(values)
        for _ in range(ROUND_UPDATES):
            with kw.timeout(120):
                batch = replay.sample(BATCH, prioritized=True, min_rows=500, length=WINDOW)
            rows = {name: torch.from_numpy(column) for name, column in batch.rows.items()}
            end, fell = rows["next_state"][:, -1], rows["fell"][:, -1:]
            with torch.no_grad():
                later = target(end).gather(1, values(end).argmax(1, keepdim=True)) * ~fell
            guesses = values(rows["state"]).gather(2, rows["action"][..., None])[..., 0]
            errors = (guesses - (rewards + discounts * later)).square().mean(1)
            # Windows that are drawn more often count for less.
            shares = torch.from_numpy(batch.probabilities.min() / batch.probabilities).sqrt()
            optimizer.zero_grad()
            (shares * errors).mean().backward()
            optimizer.step()
            replay.update_priorities(batch.keys, (errors.sqrt() + 0.01).sqrt())


def plot(returns: NDArray[np.int64], smoothed: NDArray[np.float64]) -> Figure:
    figure = Figure(figsize=(10, 5), layout="constrained")
    axes, steps = figure.subplots(), returns.cumsum()
    axes.set(title=f"CartPole, played by {ACTORS} actors", xlabel="steps", ylabel="return")
    axes.plot(steps, returns, ".", color="silver", label="episodes")
    axes.plot(steps[SMOOTHING - 1 :], smoothed, label=f"mean of the last {SMOOTHING}")
    axes.legend()
    return figure


@click.command(help=__doc__)
@click.option("--rounds", type=click.IntRange(2), default=120, help=f"Of {ROUND_UPDATES} updates.")
@address_option
def main(rounds: int, address: str | None) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    spawn = multiprocessing.get_context("spawn")  # A client doesn't survive a fork.
    size = sum(each.numel() for each in network().parameters())

    # The session ends first, which ends the actors if the learner has failed.
    with (
        connect(address) as (k, address),
        ProcessPoolExecutor(ACTORS, spawn) as pool,
        k.session() as s,
    ):
        replay = s.table("replay", COLUMNS, capacity=20_000)
        s.accumulator("weights", size, "float32", keep_last=1)
        s.accumulator("returns", (), "int64")
        jobs = [pool.submit(act, address, s.id, rounds, seed) for seed in range(ACTORS)]
        learn(s, replay, rounds)
        for job in jobs:
            job.result()
        returns = s["returns"].numpy()

    smoothed = np.convolve(returns, np.ones(SMOOTHING) / SMOOTHING, "valid")
    OUT.mkdir(exist_ok=True)
    plot(returns, smoothed).savefig(OUT / "cartpole.png")
    print(f"Wrote {(OUT / 'cartpole.png').resolve()}")
    check(
        smoothed.max() > 3 * smoothed[0],
        f"the mean return more than tripled, from {smoothed[0]:.0f} to {smoothed.max():.0f}",
    )


if __name__ == "__main__":
    main()
