"""Microcontroller code, on emulated cores and through real toolchains."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBRegressor

import edgekit
from edgekit import EdgekitError
from edgekit.convert import convert
from edgekit.convert.codegen import memory
from edgekit.device_profiles.devices import levels_for, load_device
from edgekit.device_profiles.targets import stand_in
from edgekit.firmware_export import export
from edgekit.formats import tflite_file
from edgekit.formats.bundle import BUNDLE
from edgekit.importers.tflite import operators
from edgekit.importers.tflite.model import TfliteModel
from edgekit.toolchain.emulator import Core, Image
from tests.helpers import arm_answers, firmware_answers, needs, shaken, stock_tflite

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]


def image_network(keras, rng):
    k = keras.layers
    x = first = keras.Input((21, 19, 3))
    x = k.Conv2D(10, 3, strides=2, padding="same", activation="relu")(x)
    x = k.ReLU(6)(k.BatchNormalization()(k.DepthwiseConv2D(3, padding="same")(x)))
    x = k.Add()([x, k.SeparableConv2D(10, (3, 1), padding="same", depth_multiplier=2)(x)])
    x = k.Concatenate()([k.MaxPooling2D(2, padding="same")(x), k.AveragePooling2D(3, 2, "same")(x)])
    x = k.DepthwiseConv2D(3, strides=2)(k.ZeroPadding2D(((0, 1), (1, 1)))(x))
    x = k.Conv2D(37, 1, activation="tanh")(k.ZeroPadding2D(2)(x))
    return shaken(
        keras.Model(first, k.Add()([k.Dense(5)(k.GlobalAveragePooling2D()(x)), k.Dense(5)(k.Flatten()(x))])), rng
    )


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    from edgekit.quiet import import_keras

    keras, rng, folder = import_keras(), np.random.default_rng(0), tmp_path_factory.mktemp("images")
    keras.utils.set_random_seed(0)
    model = image_network(keras, rng)
    dead = model.layers[1]  # a channel with next to no weights gets a bias near the limit of an int32
    dead.kernel.assign(np.asarray(dead.kernel) * np.r_[1e-9, 1e-9, np.ones(8)])
    dead.bias.assign(np.r_[60.0, 90.0, np.asarray(dead.bias)[2:]])
    x = (20 * rng.normal(size=(40, 21, 19, 3)) + 50 * rng.normal(size=(40, 1, 1, 3))).astype(np.float32)
    return (
        model,
        x,
        stock_tflite(model, x, folder / "int8.tflite"),
        stock_tflite(model, x, folder / "f.tflite", int8=False),
    )


@pytest.mark.parametrize("source", ["keras", "tflite"])
def test_float_image_layers_match_keras(images, tmp_path, source):
    model, x, _, tflite = images
    convert(model if source == "keras" else tflite, output=tmp_path / "b", engine="native")
    np.testing.assert_allclose(edgekit.load(tmp_path / "b")(x), model(x), atol=1e-4)


def test_an_int8_file_keeps_its_quantization_and_takes_real_or_stored_values(images, tmp_path):
    _, x, path, _ = images
    convert(path, output=tmp_path / "b", engine="native")
    model, source = edgekit.load(tmp_path / "b"), TfliteModel.read(path)
    step, (scale, zero) = operators.lower(source.content).outputs[0].scale, model.schema.quantization[0]
    stored = np.clip(np.rint(x / scale) + zero, -128, 127).astype(np.int8)
    (expected,) = source.answers([(stored.astype(np.float32) - zero) * scale])
    assert len(np.unique(expected)) > 40 and np.abs(model(stored) - expected).max() < 1.001 * step
    assert np.abs(model(x) - source.answers([x])[0]).max() < 1.001 * step


@pytest.mark.parametrize("content", [b"", b"TFL3" * 50, None])
def test_a_damaged_tflite_file_is_refused(images, tmp_path, content):
    (tmp_path / "m.tflite").write_bytes(images[2].read_bytes()[:2000] if content is None else content)
    with pytest.raises(EdgekitError, match=r"m\.tflite is not a \.tflite model"):
        convert(tmp_path / "m.tflite", output=tmp_path / "b")


@pytest.mark.parametrize("device", ["pico", "stm32f411", "pico2", "stm32h743", "esp32-c3", "esp32-s3"])
def test_every_core_gives_literts_answers(cli, workspace, images, tmp_path, device):
    cli("convert", images[2], "--device", device, "-o", tmp_path / "net.edgekit")
    found = json.loads(cli("export", tmp_path / "net.edgekit", "-o", tmp_path / "out", "--json").stdout)
    assert found["verified"] == (device != "esp32-s3") == (found["instructions"] is not None)
    assert ("cannot be emulated" in found["note"]) == (device == "esp32-s3")
    assert 0 < found["stack_bytes"] < 1024 and found["code_bytes"] < found["flash_bytes"] and found["ram_bytes"] > 1000
    source, x, manifest = TfliteModel.read(images[2]), images[1][:6], BUNDLE.open(tmp_path / "net.edgekit").record
    files, level = (
        {p.name: p.read_text() for p in (tmp_path / "out/src").iterdir()},
        stand_in(levels_for(manifest.device)[0]),
    )
    core = Core(
        Image.read(workspace.compiler.image(files, level, "net_run")),
        level,
        manifest.program.context_bytes,
        x[0].size,
        5,
    )
    step = manifest.program.networks[0].outputs[0].scale
    np.testing.assert_allclose([core.call(sample)[1] for sample in x], source.answers([x])[0], atol=1.001 * step)


@pytest.fixture(scope="module")
def boards(stress, images, tmp_path_factory):
    """Two exported libraries: a windowed hybrid, and an image network."""
    folder = tmp_path_factory.mktemp("boards")
    manifest = convert(stress.run, device="stm32f411", output=folder / "stress.edgekit")
    convert(images[2], device="stm32f411", output=folder / "9 * eyes.edgekit")
    assert manifest.timing == "estimated" and export(folder / "stress.edgekit", folder / "stress")["verified"]
    assert export(folder / "9 * eyes.edgekit", folder / "eyes", "arduino")["name"] == "model_9_eyes"
    return folder


TWO_MODELS = """
#include <cstdio>
#include "stress.h"
#include "model_9_eyes.h"
static stress_context first;
static model_9_eyes_context second;
static stress_stream stream;
int main() {
    float row[10], y[STRESS_OUTPUTS];
    if (stress_self_test(&first) || model_9_eyes_self_test(&second)) return 1;
    while (std::fread(row, sizeof row, 1, stdin)) {
        if (stress_push(&first, &stream, row, y) == 0) std::printf("%d %.9g\\n", stress_class(y), y[1]);
    }
}
"""


@needs("gcc", "g++")
def test_two_models_link_into_one_c_plus_plus_program_and_push_rows(boards, stress, tmp_path):
    (tmp_path / "main.cpp").write_text(TWO_MODELS)
    sanitize, sources = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"], sorted(boards.glob("*/src/*.c"))
    subprocess.run(["gcc", "-std=c99", "-O1", "-c", *STRICT, *sanitize, *sources], cwd=tmp_path, check=True)
    includes = [f"-I{boards / name / 'src'}" for name in ("stress", "eyes")]
    subprocess.run(["g++", *STRICT, *sanitize, *includes, "main.cpp", *tmp_path.glob("*.o")], cwd=tmp_path, check=True)
    windows = stress.windows[:400].astype(np.float32)
    rows = np.concatenate([windows[0], windows[1:, -1]])
    printed = subprocess.run([tmp_path / "a.out"], input=rows.tobytes(), check=True, capture_output=True).stdout
    found, expected = np.array(printed.split(), float).reshape(-1, 2), stress.source(stress.windows[:400])
    assert (found[:, 0] == expected.argmax(axis=1)).mean() > 0.98 and np.abs(found[:, 1] - expected[:, 1]).mean() < 0.01


def test_the_c_is_clean_under_clang_and_warns_of_fast_math(boards, tmp_path):
    clang = [sys.executable, "-m", "ziglang", "cc", "-target", "x86_64-linux-gnu", "-std=c99", "-c", "-O1", *STRICT]
    for source in boards.glob("*/src/*.c"):
        subprocess.run([*clang, source], cwd=tmp_path, check=True)
    done = subprocess.run(
        [*clang, "-ffast-math", boards / "stress/src/stress.c"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "-ffast-math changes rounding" in done.stderr


@needs("cmake", "arm-none-eabi-gcc", "arm-none-eabi-nm")
@pytest.mark.parametrize("name", ["stress", "9 * eyes"])
def test_the_cmake_project_builds_with_gcc_for_arm_and_uses_no_heap_or_stdio(boards, tmp_path, name):
    export(boards / f"{name}.edgekit", tmp_path / "lib", name="net")
    flags = f"-mcpu=cortex-m4 -mfpu=fpv4-sp-d16 -mfloat-abi=hard -mthumb --specs=nosys.specs {' '.join(STRICT)}"
    toolchain = ["-DCMAKE_SYSTEM_NAME=Generic", "-DCMAKE_C_COMPILER=arm-none-eabi-gcc", f"-DCMAKE_C_FLAGS={flags}"]
    subprocess.run(["cmake", "-S", "lib", "-B", "build", *toolchain], cwd=tmp_path, check=True)
    subprocess.run(["cmake", "--build", "build"], cwd=tmp_path, check=True)
    symbols = subprocess.run(
        ["arm-none-eabi-nm", tmp_path / "build/libnet.a"], check=True, capture_output=True, text=True
    ).stdout
    kinds = {tuple(line.split()[-2:]) for line in symbols.splitlines() if " " in line}
    assert not [symbol for kind, symbol in kinds if kind in "bBdD" or (kind in "TR" and not symbol.startswith("net_"))]
    assert not {"malloc", "free", "printf", "puts"} & {symbol for _, symbol in kinds}


def test_the_self_test_fails_on_a_wrong_weight(boards, tmp_path):
    bundle = shutil.copytree(boards / "9 * eyes.edgekit", tmp_path / "b")
    manifest, model = edgekit.formats.bundle.BUNDLE.open(bundle).record, bundle / "export/c/@name@.c"
    model.write_text(model.read_text().replace(".input_zero = ", ".input_zero = 40 + ", 1))
    edgekit.formats.bundle.BUNDLE.write_index(bundle, manifest)
    with pytest.raises(EdgekitError, match="emulated cortex-m4f"):
        export(bundle, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_tflm_gets_the_exact_operators_and_a_measured_arena(boards, tmp_path):
    found = export(boards / "stress.edgekit", tmp_path / "out", "tflm")
    code = (tmp_path / "out/src/stress_tflm.cpp").read_text()
    assert found["verified"] and "AddUnidirectionalSequenceLSTM()" in code and "AddConv2D" not in code
    assert f"arena_bytes = {found['arena_bytes']} " in (tmp_path / "out/src/stress_tflm.h").read_text()


@needs("gcc")
def test_a_core_without_an_fpu_runs_integers(keras, rng, tmp_path):
    k = keras.layers
    layers = [k.Conv1D(12, 5, padding="same", activation="relu"), k.LayerNormalization(), k.MaxPooling1D(2), k.LSTM(6)]
    source = keras.Sequential([keras.Input((10, 2)), *layers, k.Dense(2)])
    x = rng.normal(size=(500, 10, 2)).astype(np.float32)
    manifest = convert(source, data=x, device="pico", max_rms_error=0.1, output=tmp_path / "b")
    assert manifest.chosen.name == "native int8 (integer)"
    assert np.abs(firmware_answers(tmp_path / "b", x) - source(x)).mean() < 0.1 * np.std(source(x))


def test_what_cannot_fit_is_an_error_with_the_bytes_and_shrink_drops_trees(rng, tmp_path):
    x = rng.normal(size=(3000, 6))
    y = x[:, 0] + x[:, 1] > 0
    forest, options = (
        RandomForestClassifier(200, random_state=0).fit(x[:2000], y[:2000]),
        {"device": "nano33ble", "output": tmp_path / "b"},
    )
    whole = convert(forest, data=x[2000:], max_m2cgen_nodes=0, **options).chosen.size_bytes
    np.testing.assert_allclose(edgekit.load(tmp_path / "b")(x), forest.predict_proba(x), atol=1e-6)
    options |= {"data": x[2000:], "max_flash": int(whole * 0.7), "max_m2cgen_nodes": 0}
    with pytest.raises(EdgekitError, match=f"needs {whole:,} bytes of flash with {int(whole * 0.7):,} available"):
        convert(forest, **options)
    assert convert(forest, shrink=True, **options).chosen.variant == "120 trees"
    with pytest.raises(EdgekitError, match="probability error"):
        convert(forest, shrink=True, **options | {"max_flash": whole // 10})


@needs("gcc")
def test_narrow_nodes_match_xgboost_with_missing_values_and_many_features(rng, tmp_path):
    x = np.where(rng.random((400, 300)) < 0.1, np.nan, rng.normal(size=(400, 300))).astype(np.float32)
    source = XGBRegressor(n_estimators=40, gamma=0.5).fit(x, rng.random(400))
    convert(source, data=x, device="esp32-c3", trees="packed", output=tmp_path / "b")
    np.testing.assert_allclose(firmware_answers(tmp_path / "b", x)[:, 0], source.predict(x), rtol=1e-6)


@pytest.mark.parametrize("seed", range(20))
def test_buffers_in_use_together_never_overlap(seed):
    rng = np.random.default_rng(seed)
    buffers = [memory.Buffer("", int(rng.integers(1, 999)), i, i + int(rng.choice([0, 1, 1, 1, 3]))) for i in range(25)]
    offsets = memory.plan(buffers)
    for a in buffers:
        for b in (b for b in buffers if b is not a and a.first <= b.first <= a.last):
            assert offsets[a] + a.size <= offsets[b] or offsets[b] + b.size <= offsets[a]
    assert min(offsets.values()) >= 0 and memory.extent(offsets) <= 1.1 * memory.live_peak(buffers)


def test_a_host_bundle_names_the_command_to_run(cli, stress, tmp_path):
    assert "edgekit convert MODEL --device" in cli("export", stress.bundle, "-o", tmp_path / "out", status=1).stderr


def test_device_profiles(cli, tmp_path):
    assert {"host", "rpi4", "rpi5", "rpi-zero2", "pico"} <= {
        d["name"] for d in json.loads(cli("devices", "--json").stdout)
    }
    with pytest.raises(EdgekitError, match="did you mean 'stm32f411'"):
        load_device("stm32f41l")
    mine, text = tmp_path / "mine.toml", 'target = "cortex-m4f"\nmhz = 80\nram_bytes = 65536\nflash_bytes = 262144\n'
    mine.write_text(text)
    assert load_device(str(mine)).mhz == 80
    for old, new, cause in [
        ("mhz", "speed", "unknown field 'speed'"),
        ("80", '"80"', "mhz should be"),
        ("m4f", "m9", "is not one of"),
        ("65536", "0", "ram_bytes"),
    ]:
        mine.write_text(text.replace(old, new))
        with pytest.raises(EdgekitError, match=cause):
            load_device(str(mine))


LOADER = """
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
int main(int count, char **arguments) {
    int (*one)(void *, const float *) = (int (*)(void *, const float *))dlsym(dlopen(arguments[1], RTLD_NOW), "ek_one");
    char *context = calloc(1, atoi(arguments[2]) + 64);
    for (float x[80]; fread(x, sizeof x, 1, stdin) && !one(context, x);)
        fwrite(context + atoi(arguments[2]), 8, 1, stdout);
}
"""


@pytest.mark.parametrize(
    ("device", "qemu", "triple"),
    [("rpi4", "qemu-aarch64", "aarch64-linux-gnu"), ("rpi-32bit", "qemu-arm", "arm-linux-gnueabihf")],
)
def test_a_raspberry_pi_bundles_own_library_gives_the_sources_answers(stress, tmp_path, device, qemu, triple):
    if not shutil.which(qemu) or not Path(f"/usr/{triple}/lib").exists():
        pytest.skip("needs qemu-user and Debian's cross C libraries")
    manifest = convert(stress.run, device=device, precision="int16", output=tmp_path / "b")
    library = manifest.program.libraries[0]
    assert (
        library.level == ("dotprod" if device == "rpi4" else "neon")
        and manifest.program.engines == ("native", "litert")
        and manifest.timing == "estimated"
    )
    (tmp_path / "load.c").write_text(LOADER)
    subprocess.run(
        [sys.executable, "-m", "ziglang", "cc", "-target", f"{triple}.2.17", "-O2", "load.c", "-ldl", "-o", "load"],
        cwd=tmp_path,
        check=True,
    )
    x = stress.windows[::5].astype(np.float32)
    command = [
        qemu,
        "-L",
        f"/usr/{triple}",
        tmp_path / "load",
        tmp_path / "b" / library.path,
        str(manifest.program.context_bytes),
    ]
    found = np.frombuffer(
        subprocess.run(command, input=x.tobytes(), check=True, capture_output=True).stdout, np.float32
    )
    assert np.abs(found.reshape(-1, 2) - stress.source(x)).mean() < 1e-3
    np.testing.assert_array_equal(found.reshape(-1, 2), arm_answers(tmp_path / "b", x)[f"Arm {library.level}"])


@needs("gcc", "cmake")
def test_hostile_names_stay_text_in_the_c_and_the_build_files(keras, rng, tmp_path):
    names = ["*/\n#error out\n/*", 'a"); system("x\\', "??/", "${X} $(x) {{ 7 }} \0\u202e"]
    frame = pd.DataFrame(rng.normal(size=(50, 4)), columns=names).assign(**{names[0]: rng.choice(names[:3], 50)})
    front = make_column_transformer((OneHotEncoder(sparse_output=False), [names[0]]), remainder="passthrough")
    layers = [keras.layers.Dense(4, "softmax", name="*\n#error layer\n\\")]
    source = keras.Sequential([keras.Input((6,)), *layers], name="\n#error model")
    (tmp_path / "*\n#error.toml").write_text('target="cortex-m4f"\nmhz=1\nram_bytes=65536\nflash_bytes=65536')
    options = {"classes": names, "device": str(tmp_path / "*\n#error.toml"), "output": tmp_path / "b"}
    convert(source, preprocess=front.fit(frame), **options)
    for layout in ("arduino", "tflm", "c"):
        export(tmp_path / "b", tmp_path / layout, layout, name=")\nmessage(FATAL_ERROR ${X})#")
        for path in (path for path in (tmp_path / layout).rglob("*.*") if path.name != "export.json"):
            text = path.read_text()
            assert text.isascii() and not re.search(r'#error [olm]|FATAL_ERROR \$|system\("|\?\?/|\0', text), path
    for command in (["cmake", "-B", "build", "-DCMAKE_C_FLAGS=-Wall -Werror"], ["cmake", "--build", "build"]):
        subprocess.run(command, cwd=tmp_path / "c", check=True, capture_output=True)


def test_a_file_whose_stated_shapes_or_options_are_wrong_gives_literts_answers(images, tmp_path):
    _, x, _, path = images
    parsed = tflite_file.parse(path.read_bytes())
    graph = parsed.subgraphs[0]
    graph.tensors[graph.operators[0].outputs[0]].shape = [1, 2, 2, 1]
    (tmp_path / "m.tflite").write_bytes(tflite_file.serialize(parsed))
    convert(tmp_path / "m.tflite", output=tmp_path / "b", engine="native")
    np.testing.assert_allclose(edgekit.load(tmp_path / "b")(x), images[0](x), atol=1e-4)
    dense = next(op for op in graph.operators if tflite_file.operator_name(parsed, op) == "FULLY_CONNECTED")
    dense.builtinOptionsType = tflite_file.schema().BuiltinOptions.Pool2DOptions
    dense.builtinOptions = tflite_file.schema().Pool2DOptionsT()
    assert "FULLY_CONNECTED with malformed options" in str(operators.lower(tflite_file.serialize(parsed)).obstacle)
