"""The shared training loop."""

import subprocess
import sys

import numpy as np
import pytest

from edgekit.train import core

SCHEDULE = core.Schedule(epochs=4, batch_size=16, learning_rate=0.01, anneal=True)


def examples(seed):
    x = np.random.default_rng(seed).normal(size=(100, 3)).astype(np.float32)
    return core.Examples.balanced(x, (x[:, 0] > 0).astype(int))


def fit(keras, *arguments, schedule=SCHEDULE, **options):
    k = keras.layers

    def build():
        return keras.Sequential([keras.Input((3,)), k.Dense(8, "relu"), k.Dropout(0.2), k.Dense(1, "sigmoid")])

    return core.fit("toy", build, examples(0), options.pop("validation", examples(1)), schedule, *arguments, **options)


def test_an_interrupted_run_resumes_to_the_weights_of_an_unbroken_one(keras, tmp_path, monkeypatch):
    whole, history = fit(keras)
    epochs, after_epoch = [], core._Progress.after_epoch

    def interrupted(self, epoch, logs):
        epochs.append(epoch)
        after_epoch(self, epoch, logs)
        if len(epochs) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(core._Progress, "after_epoch", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit(keras, tmp_path)
    resumed, again = fit(keras, tmp_path)
    assert epochs == [0, 1, 2, 3] and again["val_loss"] == pytest.approx(history["val_loss"])
    for ours, theirs in zip(resumed.get_weights(), whole.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_it_stops_early_and_keeps_the_best_epoch(keras):
    contrary = core.Examples.balanced(examples(0).x, 1 - examples(0).y)
    model, history = fit(keras, schedule=core.Schedule(50, 16, 0.01, patience=2), validation=contrary)
    assert len(history["loss"]) == 3
    model.compile(loss="binary_crossentropy")
    assert model.evaluate(*contrary.arrays()[:2], sample_weight=contrary.weights, verbose=0) == pytest.approx(
        history["val_loss"][0], rel=1e-4
    )


def test_two_logical_devices_and_mixed_precision_give_a_plain_float32_model():
    script = """
import tensorflow as tf, keras, numpy as np
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
from edgekit.train import core
from edgekit.train.intrusion import models
x = np.random.default_rng(0).normal(size=(500, 6, 1)).astype("float32")
data, seen = core.Examples.balanced(x, (x[:, 0, 0] > 0).astype(int)), []
def build():
    seen.append((tf.distribute.get_strategy().num_replicas_in_sync, keras.config.dtype_policy().name))
    return models.trifusion_family("cnn", 6)
for options in ({"devices": ["/cpu:0", "/cpu:1"]}, {"mixed": True}):
    model, history = core.fit("toy", build, data, data, core.Schedule(4, 32, 0.01), **options)
    assert history["val_loss"][-1] < 0.45 and {layer.compute_dtype for layer in model.layers} == {"float32"}, history
assert seen == [(2, "float32"), (1, "float32"), (1, "mixed_float16"), (1, "float32")], seen
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
