"""Simulated wristband signals, for the demo and the tests. They are no model of real physiology."""

from pathlib import Path

import numpy as np
import pandas as pd

# Each signal's resting level, its spread between people, its rise under stress and its noise.
_SIGNALS = {
    "hr": (72, 6, 9, 5),
    "resp_rate": (14, 1.5, 2, 1.5),
    "eda": (2, 0.5, 0.4, 0.3),
    "temp": (33, 0.8, -0.2, 0.3),
    **{f"acc_{axis}_mean": (0, 0.4, 0, 0.2) for axis in "xyz"},
    **{f"acc_{axis}_std": (0.1, 0.01, 0.01, 0.03) for axis in "xyz"},
}


def simulate_user(seed: int, seconds: int) -> pd.DataFrame:
    """One row a second: five minutes of rest, three of stress, and so on, with drift and a few empty cells."""
    generator = np.random.default_rng(seed)
    label = (np.arange(seconds) + generator.integers(200)) % 480 >= 300
    arousal = pd.Series(label, dtype=float).ewm(halflife=6).mean()
    table = pd.DataFrame({"timestamp": 1_700_000_000 + np.arange(seconds)})
    for name, (level, spread, rise, noise) in _SIGNALS.items():
        drift = pd.Series(generator.normal(size=seconds)).ewm(halflife=20, adjust=False).mean() * 3
        signal = generator.normal(level, spread) + rise * arousal + noise * (drift + generator.normal(size=seconds))
        table[name] = signal.round(4).mask(generator.random(seconds) < 1e-4)
    return table.assign(label=label.astype(int))


def write_users(folder: Path, users: int, seconds: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for user in range(1, users + 1):
        simulate_user(user, seconds).to_csv(folder / f"simulated{user}.csv", index=False)
