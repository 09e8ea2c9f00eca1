"""Native kernels against Keras, at widths that are no multiple of a vector."""

import shutil
import subprocess
import sys
from ctypes import CDLL
from pathlib import Path

import numpy as np
import pytest
from xgboost import XGBRegressor

from edgekit import InputError
from edgekit.convert.codegen.matrices import input_limit
from edgekit.convert.codegen.syntax import kernel_headers
from edgekit.convert.quantize.dynamic import rounded
from edgekit.convert.quantize.schemes import Scheme
from edgekit.convert.workspace import host_levels
from edgekit.device_profiles.targets import levels_of
from edgekit.edge_runtime.runner import Runner
from edgekit.importers.keras import keras2
from edgekit.inputs.schema import join, split
from edgekit.ir import activations
from edgekit.ir.tensor import Weights
from edgekit.toolchain.arm_library import ArmLibrary
from edgekit.toolchain.compiler import write_files
from tests.helpers import compiled, emitted, lowered, relative_error, shaken

TOLERANCE = {"float32": 1e-5, "w16a16": 2e-3, "w8a16": 3e-2, "w8a8": 5e-2, "w7a7": 8e-2}
ARM_LEVELS = [*levels_of("linux-aarch64"), *levels_of("linux-arm")]


def branches(keras, shape, *layers):
    """Each layer as one output of one model, which shares a compilation among them."""
    x = keras.Input(shape)
    return keras.Model(x, [layer(x) for layer in layers])


def convolutions(keras):
    k = keras.layers
    return branches(
        keras,
        (11, 9),
        k.Dense(67),
        k.TimeDistributed(k.Dense(1, use_bias=False)),
        k.Conv1D(17, 3, activation="relu"),
        k.Conv1D(7, 24, padding="same"),
        k.Conv1D(5, 4, strides=3, padding="same"),
        k.Conv1D(6, 3, padding="causal", groups=3),
        k.Conv1D(9, 3, dilation_rate=4, padding="causal"),
        k.Conv1D(3, 2, dilation_rate=3, padding="same"),
        lambda x: k.ReLU()(k.BatchNormalization()(k.Conv1D(8, 1, strides=2)(x))),
        lambda x: k.Dense(130)(k.Flatten()(x)),
    )


def recurrences(keras):
    k = keras.layers
    return branches(
        keras,
        (37, 9),
        k.LSTM(19),
        k.LSTM(7, return_sequences=True, go_backwards=True, use_bias=False),
        k.GRU(33, return_sequences=True),
        k.GRU(9, reset_after=False, recurrent_activation="hard_sigmoid"),
        k.Bidirectional(k.LSTM(8, return_sequences=True, activation="relu")),
        k.Bidirectional(k.GRU(10), merge_mode="ave"),
    )


def plumbing(keras):
    k = keras.layers
    return branches(
        keras,
        (7, 13),
        k.BatchNormalization(),
        k.LayerNormalization(),
        k.LayerNormalization(center=False, scale=False),
        k.Normalization(mean=np.arange(13), variance=np.arange(1, 14)),
        k.Rescaling(0.5, -1),
        k.MaxPooling1D(2, padding="same"),
        k.MaxPooling1D(3, strides=2),
        k.AveragePooling1D(4, strides=1, padding="same"),
        k.GlobalMaxPooling1D(),
        k.GlobalAveragePooling1D(keepdims=True),
        k.ZeroPadding1D((2, 1)),
        k.Cropping1D((1, 3)),
        k.Reshape((13, 7)),
        lambda x: k.RepeatVector(3)(k.Flatten()(k.Dropout(0.5)(x))),
        lambda x: k.Add()([x, k.ReLU()(x), x]),
        lambda x: k.Multiply()([x, k.GlobalMaxPooling1D()(x)]),
        lambda x: k.Subtract()([k.Maximum()([x, k.ELU(0.3)(x)]), k.Minimum()([x, k.LeakyReLU(0.1)(x)])]),
        lambda x: x + k.ReLU(6)(x) * x,
        lambda x: k.Concatenate()([x, k.Softmax()(x)]),
        lambda x: k.Concatenate(1)([x, k.Cropping1D(2)(x)]),
    )


def assert_close(model, source, x, tolerance):
    found, expected = model(x), source(x)
    for i, pair in enumerate(zip(found, expected, strict=True) if isinstance(found, list) else [(found, expected)]):
        assert relative_error(*pair) < tolerance, f"output {i}"


@pytest.mark.parametrize(
    ("build", "scheme"),
    [
        (plumbing, "float32"),
        *((convolutions, scheme) for scheme in TOLERANCE),
        *((recurrences, scheme) for scheme in ("float32", "w8a16", "w7a7")),  # one for each accuracy of the gates
    ],
)
def test_layers_match_keras_on_every_cpu_level(workspace, keras, rng, build, scheme):
    source = shaken(build(keras), rng)
    x = rng.normal(size=(20, *source.input_shape[1:])).astype(np.float32)
    for level in host_levels():
        assert_close(compiled(workspace, source, scheme=scheme, levels=[level]), source, x, TOLERANCE[scheme])


def runner_on(workspace, code, level):
    """For a level of this machine, or an emulated one."""
    program, pipeline = workspace.build(code, [level]), code.schedule.pipeline
    path, sizes = workspace.folder / program.libraries[0].path, (pipeline.schema.size, pipeline.task.size)
    is_emulated = level not in host_levels()
    library = ArmLibrary(path.read_bytes(), level, program.context_bytes, *sizes, 0) if is_emulated else CDLL(path)
    return Runner(program, "native", library, level.name, workspace.read, pipeline.task.size)


def deep_products(keras):
    """Whole runs and each kind of remainder, in tiles and in single rows."""
    k = keras.layers
    return branches(
        keras,
        (7, 45),
        k.Dense(37),
        k.Conv1D(21, 3, activation="relu"),
        k.Conv1D(35, 12, padding="same"),
        k.LSTM(26),
        k.GRU(33, return_sequences=True),
        lambda x: k.Dense(70)(k.Flatten()(x)),
    )


def images(keras):
    """Strips at both edges and inside, blocks with a remainder, and windows larger than the image."""
    k = keras.layers

    def clamped(layer):
        return lambda x: k.ReLU(6)(layer(x))

    def separable(x):
        return clamped(k.Conv2D(21, 1))(clamped(k.DepthwiseConv2D(3, padding="same"))(k.Conv2D(27, 1)(x)))

    return branches(
        keras,
        (6, 19, 5),
        separable,
        clamped(k.DepthwiseConv2D(3, 2, "same")),
        k.DepthwiseConv2D((2, 5)),
        k.DepthwiseConv2D((7, 3), 3, "same"),
        clamped(k.Conv2D(10, 3, 2, "same")),
        k.Conv2D(3, (2, 3)),
        k.Conv2D(4, 1, 2),
        k.Rescaling(0.5, -1),
    )


@pytest.mark.parametrize(
    ("build", "scheme"),
    [*((deep_products, scheme) for scheme in ("float32", "w8a8", "w7a7")), (images, "float32"), (images, "w7a7")],
)
def test_the_layout_for_arm_matches_keras_on_arm_and_on_this_machine(workspace, keras, rng, build, scheme):
    source = shaken(build(keras), rng)
    x = rng.normal(0, 4 if build is images else 1, (4, *source.input_shape[1:])).astype(np.float32)  # beyond 6
    code = emitted(lowered(source), scheme, target=ARM_LEVELS[0])
    for level in [host_levels()[0], *ARM_LEVELS[: 2 if scheme == "w7a7" else 3]]:  # 32-bit Arm is not offered w7a7
        found, refused = runner_on(workspace, code, level).run(x.reshape(len(x), -1))
        pairs = zip(split(found, code.schedule.pipeline.task.shapes), source(x), strict=True)
        assert not refused.any() and max(relative_error(*pair) for pair in pairs) < TOLERANCE[scheme], level


@pytest.mark.parametrize("scheme", ["float32", "w8a16", "w7a7"])
def test_a_sample_s_answer_does_not_depend_on_the_others_in_its_batch(workspace, keras, rng, scheme):
    k = keras.layers
    layers = k.GRU(26), lambda x: k.Dense(37)(k.Flatten()(x))
    source = shaken(branches(keras, (5, 9), *layers), rng)
    x = (rng.normal(size=(14, 45)) * np.geomspace(0.01, 3, 14)[:, None]).astype(np.float32)
    x[5, 3], x[10, 7] = 300, np.nan  # one needs bands, and one has no answer
    code = emitted(lowered(source), scheme, target=ARM_LEVELS[0])
    assert sum(bool(operation.together) for operation in code.schedule.operations) == 2
    for level in [host_levels()[0], *ARM_LEVELS[1:3]]:
        runner = runner_on(workspace, code, level)
        found, refused = runner.run(x)
        assert np.flatnonzero(refused).tolist() == [10]
        np.testing.assert_array_equal(found[~refused], [runner.run(row[None])[0][0] for row in x[~refused]])
        expected = join(list(map(np.asarray, source(x[~refused].reshape(-1, 5, 9)))))
        assert relative_error(found[~refused], expected) < TOLERANCE[scheme]


@pytest.mark.parametrize(("scheme", "weight", "value"), [("w8a8", 127, 127), ("w7a7", 63, 64)])
def test_products_of_bytes_are_exact_at_their_extremes(workspace, keras, rng, scheme, weight, value):
    k = keras.layers
    source = branches(keras, (5, 70), k.Dense(36, use_bias=False), k.Conv1D(9, 7, padding="same", use_bias=False))
    kernels = [rng.choice([-weight, weight], kernel.shape) for kernel in source.get_weights()]
    for kernel in kernels:
        kernel[..., :2] = weight, -weight
    source.set_weights(kernels)
    x = rng.choice([-value, value], (4, 5, 70)).astype(np.float32)
    x[0], x[1] = value, -value
    code = emitted(lowered(source), scheme, target=ARM_LEVELS[0])
    for level in [*host_levels(), *ARM_LEVELS[:3]]:
        found, _ = runner_on(workspace, code, level).run(x.reshape(4, -1))
        np.testing.assert_array_equal(found, join(list(map(np.asarray, source(x)))), str(level))


def test_a_relu6_hides_no_overflow_from_the_integer_product_behind_it(workspace, keras):
    k, first = keras.layers, keras.Input((2, 2, 32))
    grown = k.Activation("exponential")(first)
    source = keras.Model(first, k.Conv2D(3, 1)(k.ReLU(6)(k.DepthwiseConv2D(1)(k.Subtract()([grown, grown])))))
    x = np.zeros((2, 128), np.float32)
    x[1, 70] = 200
    assert compiled(workspace, source, scheme="w8a8").runner.run(x)[1].tolist() == [False, True]


def test_activations_match_far_into_their_tails(workspace, keras):
    kinds = [*sorted(activations.IN_FLOAT), "softmax"]
    functions = [keras2.hard_sigmoid() if kind.startswith("keras2") else kind for kind in kinds]
    source = branches(keras, (21,), *map(keras.layers.Activation, functions))
    x = np.concatenate([np.linspace(-9, 9, 2100), np.linspace(-80, 80, 2100)]).reshape(-1, 21).astype(np.float32)
    for kind, found, expected in zip(kinds, compiled(workspace, source)(x), source(x), strict=True):
        tiny = 1e-30 if kind in ("sigmoid", "softmax", "exponential") else 1e-6  # small probabilities keep their order
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=tiny, err_msg=kind)


def random_network(keras, rng):
    k = keras.layers

    def size(most):
        return int(rng.integers(1, most + 1))

    x = first = keras.Input((size(40), size(20)))
    for _ in range(size(3)):
        layer = [
            k.Conv1D(size(70), size(6), strides=size(2), padding="same", activation="relu"),
            k.LSTM(size(40), return_sequences=True),
            k.GRU(size(40), return_sequences=True, go_backwards=rng.random() < 0.5),
            k.Dense(size(100), activation="tanh"),
        ][rng.integers(4)]
        x = [k.BatchNormalization(), k.AveragePooling1D(size(3), padding="same"), k.Identity()][rng.integers(3)](
            layer(x)
        )
        x = k.Add()([x, k.Dense(x.shape[-1])(x)]) if rng.random() < 0.3 else x
    return shaken(keras.Model(first, k.Dense(size(20))(k.Flatten()(x))), rng)


@pytest.mark.parametrize("seed", range(9))
def test_random_small_networks_match(workspace, keras, seed):
    rng = np.random.default_rng(seed)
    source, scheme = random_network(keras, rng), list(TOLERANCE)[seed % 3]
    x = rng.normal(size=(30, *source.input_shape[1:])).astype(np.float32)
    assert_close(compiled(workspace, source, scheme=scheme), source, x, TOLERANCE[scheme])


def test_nested_and_shared_layers_with_several_inputs_and_outputs(workspace, keras, rng):
    k = keras.layers
    inner = keras.Sequential([keras.Input((4,)), k.Dense(6, activation="tanh"), k.Dense(4)])
    z, a = keras.Input((4,), name="z"), keras.Input((3, 2), name="a")
    source = shaken(keras.Model([z, a], [inner(inner(z)), k.Concatenate()([k.GRU(2)(a), inner(z)])]), rng)
    x = [rng.normal(size=(5, 4)), rng.normal(size=(5, 3, 2))]
    model = compiled(workspace, source)
    assert_close(model, source, x, 1e-5)
    assert [y.shape for y in model([x[0][0], x[1][0]])] == [(4,), (6,)]


@pytest.mark.parametrize("scheme", ["w16a16", "w8a16"])
def test_outputs_far_apart_in_size_keep_their_own_precision(workspace, keras, rng, scheme):
    source = keras.Sequential([keras.Input((50,)), keras.layers.Dense(6, use_bias=False)])
    source.set_weights([rng.normal(size=(50, 6)) * [1e-4, 1e-2, 1, 100, 1e4, 0]])
    x = rng.normal(size=(40, 50)).astype(np.float32)
    found, expected = compiled(workspace, source, scheme=scheme)(x), np.asarray(source(x))
    assert all(relative_error(found[:, i], expected[:, i]) < TOLERANCE[scheme] for i in range(5))
    assert not found[:, 5].any()


@pytest.mark.parametrize("scheme", ["w16a16", "w8a16", "w8a8"])
@pytest.mark.parametrize("depth", [1, 64, 100_000])
def test_no_input_can_overflow_an_integer_sum(depth, scheme):
    weights, _ = rounded(Weights(np.ones((depth, 2))), None, Scheme(scheme))
    integers, limit = weights.values, input_limit(weights)
    assert limit > 100 and limit * integers.astype(int).sum(axis=0).max() < 2**31


@pytest.mark.parametrize("scheme", ["float32", "w8a16"])
def test_a_value_that_is_not_finite_gets_no_answer(workspace, keras, scheme):
    source = keras.Sequential([keras.Input((9,)), keras.layers.Dense(3, activation="relu")])
    model = compiled(workspace, source, scheme=scheme)
    for bad in (np.nan, -np.inf, 1e200):
        with pytest.raises(InputError, match="no answer"):
            model(np.array([0.0] * 8 + [bad]))


@pytest.mark.parametrize("scheme", ["w16a16", "w8a16", "w8a8", "w7a7"])
def test_an_outlier_erases_no_other_value_of_its_window(workspace, keras, rng, scheme):
    """The layers have no weight on the glitching column, so the source does not mind it at all."""
    k = keras.layers
    layers = [k.GRU(9), k.Conv1D(7, 3, padding="same", activation="relu"), k.Dense(37)]
    images = k.Conv2D(5, 2)
    source = shaken(branches(keras, (12, 24), *layers, lambda x: images(k.Reshape((3, 4, 24))(x))), rng)
    for kernel in (layer.weights[0] for layer in (*layers, images)):
        kernel.assign(np.asarray(kernel) * (np.arange(24) != 5)[:, None])
    x = rng.normal(size=(12, 12, 24)).astype(np.float32)
    x[:4, 3, 5], x[4:8, :, 5], x[8:, :3, 5] = 65535, -999, [1e30, -1e9, 500]
    for level in host_levels():
        assert_close(compiled(workspace, source, scheme=scheme, levels=[level]), source, x, TOLERANCE[scheme])


@pytest.mark.parametrize("scheme", ["float32", "w8a16"])
@pytest.mark.parametrize("last", ["ReLU", "MaxPooling1D", "tanh"])
def test_an_overflow_inside_a_network_is_refused_on_every_cpu(workspace, keras, scheme, last):
    """exp(200) is infinite, and infinity less infinity is NaN, as in Keras."""
    k, first = keras.layers, keras.Input((2, 8))
    grown = k.Activation("exponential")(first)
    ending = k.Activation("tanh") if last == "tanh" else getattr(k, last)()
    source = keras.Model(first, k.Dense(3)(ending(k.Subtract()([grown, grown]))))
    x = np.zeros((3, 2, 8), np.float32)
    x[1, 0, 3], x[2, 1, 4] = 200, 88.5
    code = emitted(lowered(source), scheme)
    for level in dict.fromkeys([*host_levels(), *ARM_LEVELS]):
        refused = runner_on(workspace, code, level).run(x.reshape(3, -1))[1]
        assert refused.tolist() == [False, True, False], level


def test_a_layer_without_a_kernel_is_named(keras):
    class Dense(keras.layers.Dense):
        pass

    for layer, text in [
        (keras.layers.SimpleRNN(2, name="plain"), "layer 'plain' (SimpleRNN) has no C kernel"),
        (Dense(2, name="mine"), "layer 'mine' (Dense) has no C kernel"),
        (
            keras.layers.BatchNormalization(axis=1, name="bn"),
            "layer 'bn' (BatchNormalization) with axis=1 has no C kernel",
        ),
    ]:
        assert str(lowered(keras.Sequential([keras.Input((3, 2)), layer])).networks[0].obstacle) == text


MAIN = """
#include <stdio.h>
#include <string.h>
#include "model.h"
void ek_batch(model_context *, const char *, int, size_t, float *, uint8_t *);
static model_context context;
int main(void) {
    static float x[900][MODEL_INPUTS], batch[900][MODEL_OUTPUTS], y[MODEL_OUTPUTS];
    static uint8_t refused[900];
    const size_t count = fread(x, sizeof *x, 900, stdin);
    ek_batch(&context, (const char *)x, 0, count, *batch, refused);
    for (size_t i = 0; i < count; i++) {
        if (refused[i] || model_run(&context, x[i], y) || memcmp(y, batch[i], sizeof y)) return 1;
        fwrite(y, sizeof y, 1, stdout);
    }
    return 0;
}
"""


def each_cell(keras):
    k = keras.layers
    layers = k.LSTM(19), k.GRU(9, return_sequences=True, go_backwards=True), k.GRU(8, "relu", reset_after=False)
    return branches(keras, (37, 9), *layers)


def example(keras, rng, kind):
    """A source, its scheme, inputs and flat outputs."""
    if kind in TOLERANCE:
        build = {"w7a7": images, "w16a16": each_cell, "float32": plumbing}.get(kind, convolutions)
        source = shaken(build(keras), rng)
        x = rng.normal(size=(5, *source.input_shape[1:])).astype(np.float32)  # a block of a batch, and one more
        return source, kind, x, np.hstack([np.reshape(y, (len(x), -1)) for y in source(x)])
    x = np.where(rng.random((900, 40)) < 0.1, np.nan, rng.normal(size=(900, 40))).astype(np.float32)
    source = XGBRegressor(max_depth={"shallow trees": 5, "deep trees": 14}[kind], n_estimators=71)
    return source.fit(x, rng.random(900)), "float32", x, source.predict(x)[:, None]


def run_as_program(source, scheme, x, expected, folder, compiler, launcher=(), edits=None):
    write_files(folder, emitted(lowered(source), scheme).files | {"main.c": MAIN} | (edits or {}))
    subprocess.run([*compiler, *sorted(folder.glob("*.c")), "-lm", "-o", folder / "main"], check=True)
    found = subprocess.run([*launcher, folder / "main"], input=x.tobytes(), check=True, capture_output=True).stdout
    assert relative_error(np.frombuffer(found, np.float32).reshape(len(x), -1), expected) < TOLERANCE[scheme]
    return found


kinds = pytest.mark.parametrize("kind", [*TOLERANCE, "shallow trees", "deep trees"])


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
@kinds
def test_the_c_is_clean_under_gcc_and_its_sanitizers(keras, rng, tmp_path, kind):
    strict = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-fsanitize=address,undefined"]
    compiler = ["gcc", "-O1", "-march=native", "-fno-sanitize-recover=all", *strict]
    run_as_program(*example(keras, rng, kind), tmp_path, compiler)


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
@pytest.mark.parametrize("kind", ["w16a16", "deep trees"])
def test_layers_share_the_context_under_link_time_optimization_and_strict_aliasing(keras, rng, tmp_path, kind):
    compiler = ["gcc", "-O3", "-flto", "-fstrict-aliasing", "-Wstrict-aliasing", "-Werror", "-march=native"]
    run_as_program(*example(keras, rng, kind), tmp_path, compiler)


@pytest.mark.skipif(not shutil.which("qemu-aarch64"), reason="needs qemu-user and libc6-arm64-cross")
@kinds
def test_neon_kernels_match_the_source_and_dot_products_change_no_bit(keras, rng, tmp_path, kind):
    case, launcher, found = example(keras, rng, kind), ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"], set()
    for level in levels_of("linux-aarch64")[kind not in ("w8a16", "w8a8", "w7a7") :]:
        compiler = [sys.executable, "-m", "ziglang", "cc", "-target", level.triple, f"-mcpu={level.cpu}", "-O2", "-g0"]
        found.add(run_as_program(*case, tmp_path, compiler, launcher))
    assert len(found) == 1


EMULATED_AVX512 = """
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#define LANEWISE(To, name, From, body) \\
    static inline To name(From x) { To y; for (int i = 0; i < 16; i++) body; return y; }
typedef int32_t Whole __attribute__((vector_size(64)));
LANEWISE(Whole, to_whole, __m512, y[i] = (int32_t)nearbyintf(x[i]))
LANEWISE(__m512, to_real, Whole, y[i] = (float)x[i])
#define _mm512_cvtps_epi32(x) ((__m512i)to_whole(x))
#define _mm512_cvtepi32_ps(x) to_real((Whole)(x))
static inline float _mm512_reduce_add_ps(__m512 x) { for (int i = 1; i < 16; i++) x[0] += x[i]; return x[0]; }
LANEWISE(int32_t, sum_whole, Whole, y = (i ? y : 0) + x[i])
#define _mm512_reduce_add_epi32(x) sum_whole((Whole)(x))
#define _mm512_maskz_loadu_epi32(mask, from) _mm512_maskz_mov_epi32(mask, _mm512_loadu_si512(from))
"""


@pytest.mark.skipif(not Path("/usr/include/simde").exists(), reason="needs gcc and libsimde-dev")
@kinds
def test_avx512_kernels_match_the_source_under_emulation(keras, rng, tmp_path, kind):
    """SIMDe stands in for the instructions, and those that it lacks are written out."""
    header = "ek_vector_avx512.h"
    files = kernel_headers([f'#include "{header}"'])
    edits = {
        header: files[header].replace("#include <immintrin.h>", EMULATED_AVX512),
        "ek_vector_plain.h": f'#include "{header}"',
    }
    run_as_program(*example(keras, rng, kind), tmp_path, ["gcc", "-O1", "-w", "-DEK_PLAIN"], edits=edits)


@pytest.mark.parametrize("platform", ["darwin-aarch64", "darwin-x86_64"])
def test_libraries_cross_compile_for_macos(workspace, keras, platform):
    source = keras.Sequential([keras.Input((3, 9)), keras.layers.GRU(8)])
    program = workspace.build(emitted(lowered(source), "w16a16"), levels_of(platform)[:1])
    content = (workspace.folder / program.libraries[0].path).read_bytes()
    assert content.startswith(b"\xcf\xfa") and b"ek_batch" in content


def test_the_c_compiles_for_windows(workspace, keras):
    """Linking is left out, since it first builds MinGW's runtime for minutes."""
    files = emitted(lowered(keras.Sequential([keras.Input((3, 9)), keras.layers.GRU(8)])), "w16a16").files
    for name in ("model.c", "library.c"):
        content = workspace.compiler._object(name, files, levels_of("win32-x86_64")[0], "-O2").read_bytes()
        assert content.startswith(b"\x64\x86") and b"model_run" in content
