"""What each kind of Activation computes. In int8 it becomes a table of this function."""

import math
from collections.abc import Callable

import numpy as np


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def _elu(x: np.ndarray, alpha: float) -> np.ndarray:
    return np.where(x > 0, x, alpha * np.expm1(x))


FUNCTIONS: dict[str, Callable[[np.ndarray, float], np.ndarray]] = {
    "linear": lambda x, _: x,
    "relu": lambda x, _: np.maximum(x, 0),
    "relu6": lambda x, _: np.clip(x, 0, 6),
    "leaky_relu": lambda x, alpha: np.where(x > 0, x, alpha * x),
    "elu": _elu,
    "selu": lambda x, _: 1.0507009873554805 * _elu(x, 1.6732632423543772),
    "gelu": lambda x, _: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "silu": lambda x, _: x * _sigmoid(x),
    "mish": lambda x, _: x * np.tanh(np.logaddexp(x, 0)),
    "softplus": lambda x, _: np.logaddexp(x, 0),
    "softsign": lambda x, _: x / (1 + np.abs(x)),
    "exponential": lambda x, _: np.exp(x),
    "hard_sigmoid": lambda x, _: np.clip(x + 3, 0, 6) / 6,
    "keras2_hard_sigmoid": lambda x, _: np.clip(0.2 * x + 0.5, 0, 1),
    "hard_silu": lambda x, _: x * np.clip(x + 3, 0, 6) / 6,
    "sigmoid": lambda x, _: _sigmoid(x),
    "tanh": lambda x, _: np.tanh(x),
    "abs": lambda x, _: np.abs(x),
    "rsqrt": lambda x, _: x**-0.5,
}
IN_FLOAT = FUNCTIONS.keys() - {"abs", "rsqrt"}  # those that ek_activation.h has
