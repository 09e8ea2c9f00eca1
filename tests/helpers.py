"""Build and run a source model in each way that it ships, so that tests make the comparison themselves."""

import shutil
import subprocess

import numpy as np
import pytest

from edgekit.convert.codegen.emitter import emit
from edgekit.convert.codegen.scheduling import schedule
from edgekit.convert.gate import staged
from edgekit.convert.passes.dead_channels import drop_dead_channels
from edgekit.convert.passes.fold import fold_scalers
from edgekit.convert.passes.fuse import fuse_networks
from edgekit.convert.quantize.dynamic import dynamic
from edgekit.convert.quantize.schemes import Scheme
from edgekit.firmware_export import export
from edgekit.formats.bundle import BUNDLE
from edgekit.importers import lowering
from edgekit.inputs.arrays import flatten, narrow_columns
from edgekit.ir.ops import Network


def lowered(*models, preprocess=None, head=None):
    return drop_dead_channels(fuse_networks(lowering.lower(lowering.chains(models, preprocess, head))[0]))


def emitted(pipeline, scheme="float32", trees="packed", target=None):
    on_board, on_arm = bool(target and target.microcontroller), bool(target and target.is_arm_computer)
    if scheme != "float32":
        bodies = [dynamic(op.body, Scheme(scheme), {}, on_arm) for op in pipeline.networks]
        pipeline = pipeline.with_networks(list(map(Network, bodies)))
    return emit(schedule(fold_scalers(pipeline, on_board), trees, target))


def compiled(workspace, *models, scheme="float32", emitter="packed", levels=(), optimize="-O3", **parts):
    pipeline = lowered(*models, **parts)
    assert all(isinstance(network, Network) for network in pipeline.networks), pipeline.networks[0].obstacle
    optimize = "-O0" if emitter == "m2cgen" else optimize
    return workspace.open(pipeline, workspace.build(emitted(pipeline, scheme, emitter), levels, optimize), "native")


def shaken(model, rng):
    """Fresh layers have zero biases and unit scales, which would hide mistakes in both."""
    for weight in model.weights:
        if len(weight.shape) == 1 or "bias" in weight.name:
            noise = rng.normal(0, 0.2, weight.shape)
            weight.assign(np.asarray(weight) + (np.abs(noise) if "variance" in weight.name else noise))
    return model


def relative_error(found, expected):
    expected = np.asarray(expected)
    assert found.shape == expected.shape
    return np.abs(found - expected).max() / np.ptp(expected)


def trained(keras, shape, layers, loss, x, y, epochs=10):
    model = keras.Sequential([keras.Input(shape), *layers])
    model.compile(keras.optimizers.Adam(0.01), loss)
    model.fit(x, y, epochs=epochs, batch_size=128, verbose=0)
    return model


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"needs {programs}")


FIRMWARE = """
#include <stdio.h>
#include "net.h"
int main(void) {
    static net_context context;
    static float x[NET_INPUTS], y[NET_OUTPUTS + 1];
    if (net_self_test(&context)) return 1;
    while (fread(x, sizeof x, 1, stdin)) {
        y[NET_OUTPUTS] = (float)net_run(&context, x, y);
        fwrite(y, sizeof y, 1, stdout);
    }
    return 0;
}
"""


def firmware_answers(bundle, x):
    """Of the exported C, built by gcc; NaN where it gives none."""
    folder = bundle.with_suffix(".firmware")
    export(bundle, folder, name="net")
    program = bundle.with_suffix(".program")
    sources = ["-x", "c", "-", *folder.glob("src/*.c")]
    subprocess.run(
        ["gcc", "-O2", f"-I{folder}/src", *sources, "-lm", "-o", program], input=FIRMWARE.encode(), check=True
    )
    printed = subprocess.run([program], input=np.asarray(x, np.float32).tobytes(), check=True, capture_output=True)
    found = np.frombuffer(printed.stdout, np.float32).reshape(len(x), -1)
    return np.where(found[:, -1:], np.nan, found[:, :-1])


def arm_answers(bundle, x):
    """Of each of a Raspberry Pi bundle's own libraries, on an emulated core."""
    opened, found = BUNDLE.open(bundle), {}
    schema, program = opened.record.schema, opened.record.program
    rows, narrow = flatten(x, schema)[0], narrow_columns(x, schema.columns, program.type_rules)
    for arm in (each for each in staged.libraries(opened, "native") if each.emulated):
        outputs, refused = arm.runner.run(rows, narrow=narrow)
        found[f"Arm {arm.library.level}"] = np.where(refused[:, None], np.nan, outputs)
    assert found
    return found


def stock_tflite(model, x, path, int8=True):
    """As a user would make one, with int8 at both ends."""
    import tensorflow as tf

    function = tf.function(model).get_concrete_function(tf.TensorSpec((1, *x.shape[1:])))
    module = tf.Module()
    module.weights = list(function.variables)
    tf.saved_model.save(module, str(path.with_suffix("")), signatures=function)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(path.with_suffix("")))
    if int8:
        converter.optimizations, converter.representative_dataset = (
            [tf.lite.Optimize.DEFAULT],
            lambda: ([r[None]] for r in x),
        )
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = tf.int8
    path.write_bytes(converter.convert())
    return path
