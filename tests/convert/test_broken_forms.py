"""Forms that were broken on purpose, each in a way that only one rule of the gate can see."""

from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

import edgekit
from edgekit import EdgekitError
from edgekit.convert import convert
from edgekit.convert.codegen import emitter
from edgekit.convert.data import Data
from edgekit.convert.gate import evidence
from edgekit.convert.gate.judge import Gate, rejection
from edgekit.convert.options import Options
from edgekit.convert.passes import fold
from edgekit.convert.source import from_objects
from edgekit.convert.workspace import host_levels
from edgekit.importers import lowering
from edgekit.importers.flow import Flow
from edgekit.ir.row_types import RowTypes
from edgekit.quiet import import_keras
from tests.helpers import trained


@pytest.fixture(scope="module")
def windows(workspace):
    """A classifier of windows with a rare third class, and a way to judge its float32 form with its answers changed."""
    keras, rng = import_keras(), np.random.default_rng(0)
    keras.utils.set_random_seed(0)
    y = rng.choice(3, 3000, p=[0.5, 0.49, 0.01])
    x = (rng.normal(size=(3000, 6, 4)) + 2 * np.eye(4)[y, None]).astype(np.float32)
    layers = [keras.layers.Flatten(), keras.layers.Dense(360, "relu"), keras.layers.Dense(3, "softmax")]
    source = trained(keras, (6, 4), layers, "sparse_categorical_crossentropy", x, y)

    def judged(change, data=x, calibrated=False):
        imported = from_objects(lowering.chains([source]), Data.of(data, None), None, Options(), workspace)
        runner = workspace.open(imported.pipeline, workspace.build(workspace.code(imported.pipeline)), "native").runner

        def run(rows, narrow=None):
            outputs = change(rows.reshape(-1, 6, 4), runner.run(rows)[0])
            return outputs, np.isnan(outputs[:, 0])

        limits = SimpleNamespace(limits=lambda _: [(-9, 9)] * calibrated)
        form = SimpleNamespace(run=run, engine="native", program=limits)
        return rejection(Gate(imported, Options(), False, 12).judge(form, exact=False).figures)

    return SimpleNamespace(source=source, x=x, y=y, judged=judged)


def wrong_where(condition, value=None):
    def change(x, y):
        return np.where(condition(x)[:, None], np.roll(y, 1, axis=1) if value is None else value, y)

    return change


def has_spike(x):
    return np.abs(x).max(axis=(1, 2)) > 50


@pytest.mark.parametrize(
    ("condition", "kind"),
    [
        (has_spike, "spiked"),
        (lambda x: (x[:, -1] == x[:, -2]).any(axis=1), "stuck"),
        (lambda x: np.median(np.abs(x), axis=(1, 2)) > 2, "scaled"),
        (
            lambda x: (np.abs(x.mean(axis=1)[:, :2] - 1).max(axis=1) < 0.4) & (x[..., 2:].std(axis=(1, 2)) > 0.5),
            "mixed",
        ),
    ],
)
def test_a_form_that_is_right_on_every_real_sample_fails_on_its_probe(windows, condition, kind):
    assert f"label agreement on {kind} copies" in windows.judged(
        wrong_where(condition), windows.x[~condition(windows.x)]
    )


def test_only_a_calibrated_form_may_give_no_answer_and_only_to_probes(windows):
    assert windows.judged(lambda x, y: y) == ""
    assert windows.judged(wrong_where(has_spike, np.nan), calibrated=True) == ""
    assert "without an answer on spiked copies" in windows.judged(wrong_where(has_spike, np.nan))
    assert "on spiked copies" in windows.judged(wrong_where(has_spike), calibrated=True)
    assert "without an answer" in windows.judged(wrong_where(lambda x: x[:, 0, 0] > 4, np.nan), calibrated=True)


def test_a_calibrated_form_needs_every_class_in_evidence(windows):
    assert windows.judged(lambda x, y: y, windows.x[windows.y < 2]) == ""
    with pytest.raises(EdgekitError, match="needs every class in --data, and the source gives 2 to fewer than 5"):
        windows.judged(lambda x, y: y, windows.x[windows.y < 2], calibrated=True)


def test_a_form_that_loses_a_part_of_a_rare_class_fails_without_labels(windows):
    why = windows.judged(wrong_where(lambda x: x[..., 2].mean(axis=1) > 2.2))
    assert why.startswith("label agreement of 2 ")


def test_repeated_rows_and_calibration_rows_are_no_evidence(windows, tmp_path):
    manifest = convert(windows.source, data=np.tile(windows.x[:200], (10, 1, 1)), output=tmp_path / "b")
    assert manifest.check_samples == manifest.check_groups == 190 and manifest.chosen.precision == "float32"
    assert "300 distinct check samples and there are 190" in manifest.notes[0]


def counts(rng):
    x = rng.integers(12, size=(2000, 3)).astype(float)
    return x, x[:, 0] + x[:, 1] % 3 - x[:, 2] + rng.normal(size=2000) > 1


def test_a_board_that_scales_in_float32_where_the_source_did_not_fails(rng, tmp_path, monkeypatch):
    x, y = counts(rng)
    source, intact = make_pipeline(StandardScaler(), XGBClassifier(n_estimators=20)).fit(x, y), fold.for_float32
    monkeypatch.setattr(fold, "for_float32", lambda steps, trees, _: intact(steps, trees, RowTypes(np.ones(3, bool))))
    with pytest.raises(EdgekitError, match="do not match the source"):
        convert(source, data=x, device="nano33ble", output=tmp_path / "b")


def test_a_frame_that_is_read_in_one_type_fails_against_the_users_own_rows(rng, tmp_path, monkeypatch):
    x, y = counts(rng)
    frame = pd.DataFrame(x, columns=list("abc")).astype({"a": "float32", "b": "float32", "c": int})
    front = make_column_transformer((StandardScaler(), ["a", "b"]), remainder="passthrough")
    source = make_pipeline(front, XGBClassifier(n_estimators=20)).fit(frame, y)
    monkeypatch.setattr(Flow, "as_array", lambda flow: flow)
    with pytest.raises(EdgekitError, match="do not match the source"):
        convert(source, data=frame, output=tmp_path / "b")


@pytest.fixture
def sabotage(monkeypatch):
    def edit(name, old, new):
        def headers(sources, intact=emitter.kernel_headers):
            files = intact(sources)
            assert old in files.get(name, old)
            return files | ({name: files[name].replace(old, new)} if name in files else {})

        monkeypatch.setattr(emitter, "kernel_headers", headers)

    return edit


@pytest.mark.parametrize(
    ("device", "header", "old", "new", "where"),
    [
        ("rpi4", "neon", "vmovl_s8(vld1_s8(from + 2 * lane))", "vmovl_s8(vld1_s8(from))", "with linux-aarch64 neon"),
        ("rpi4", "neon", "vshlq_n_s32(sums.high, 8)", "vshlq_n_s32(sums.high, 7)", "with linux-aarch64 dotprod"),
        ("rpi-32bit", "neon", "- ek_splat(12582912.0f)", "- ek_splat(12592912.0f)", "with linux-arm neon"),
        (
            "stm32f411",
            "dsp",
            '"smlad %[a], %[p], %[t], %[a]',
            '"smlsd %[a], %[p], %[t], %[a]',
            "on an emulated cortex-m4f",
        ),
        ("host", "plain", "+ a.second * b.second", "- a.second * b.second", f"with {host_levels()[-1].platform} sse2"),
    ],
)
def test_code_that_is_wrong_only_on_another_cpu_never_ships(
    windows, sabotage, tmp_path, device, header, old, new, where
):
    sabotage(f"ek_vector_{header}.h", old, new)
    data = windows.x[windows.y < 2]  # which leaves no calibrated form
    with pytest.raises(EdgekitError, match=f"w8a16\\): {where}"):
        convert(windows.source, data=data, device=device, precision="int8", engine="native", output=tmp_path / "b")
    assert not list(tmp_path.iterdir())


def test_the_next_best_takes_the_place_of_a_form_that_fails_as_it_ships(windows, sabotage, tmp_path):
    sabotage("ek_vector_neon.h", "vmlal_s16(sums.low", "vmlsl_s16(sums.low")
    manifest = convert(windows.source, data=windows.x, device="rpi4", objective="size", output=tmp_path / "b")
    native = [candidate for candidate in manifest.candidates if candidate.engine == "native"]
    assert [candidate.name for candidate in native if candidate.passed] == ["native float32"] and len(native) == 3
    assert {(check.level, check.engine) for check in manifest.checks if check.emulated} == {
        (level, engine) for level in ("neon", "dotprod") for engine in ("native", "litert")
    }
    np.testing.assert_allclose(edgekit.load(tmp_path / "b", "native")(windows.x), windows.source(windows.x), atol=1e-5)


LEAKY_ENTRY_POINT = "float *y = (float *)(c + 1); int status = model_run(c, x, y); y[0] += 1e-7f; return status;"
LEAKY_ON_ARM = "(const float *)x, y));\n#ifdef __aarch64__\ny[0] += 1e-7f * (count == 1);\n#endif"


@pytest.mark.parametrize(
    ("device", "old", "new", "where"),
    [
        ("host", "return model_run(c, x, (float *)(c + 1));", LEAKY_ENTRY_POINT, ": "),
        ("rpi4", "(const float *)x, y));", LEAKY_ON_ARM, "aarch64 dotprod, "),
    ],
    ids=["through load", "in an Arm library"],
)
def test_an_answer_that_depends_on_its_batch_fails(windows, tmp_path, monkeypatch, device, old, new, where):
    def emit(*arguments, intact=emitter.emit):
        source = intact(*arguments)
        return replace(source, files=source.files | {"library.c": source.files["library.c"].replace(old, new)})

    monkeypatch.setattr("edgekit.convert.workspace.emit", emit)
    with pytest.raises(EdgekitError, match=f"{where}a sample's answer depends on the others in its batch"):
        convert(windows.source, data=windows.x[:200], engine="native", device=device, output=tmp_path / "b")


@pytest.fixture
def risks(monkeypatch):
    """The numbers of forms among which the gate has shared its risk."""
    seen = set()

    def allowed(samples, candidates, options, intact=evidence.allowed_disagreements):
        seen.add(candidates)
        return intact(samples, candidates, options)

    monkeypatch.setattr(evidence, "allowed_disagreements", allowed)
    return seen


@pytest.mark.parametrize("device", ["host", "pico"])
def test_the_risk_is_shared_among_all_the_forms_that_may_be_tried(windows, risks, tmp_path, device):
    """No quantized form can meet this limit, so every remedy is tried."""
    limit = {"max_probability_error": 2e-7, "all_forms": True}
    manifest = convert(windows.source, data=windows.x, device=device, output=tmp_path / "b", **limit)
    assert risks == {sum(candidate.precision != "float32" for candidate in manifest.candidates)}


def test_the_risk_is_shared_among_all_the_forms_of_an_image_network(keras, rng, risks, tmp_path):
    k = keras.layers
    layers = [k.Rescaling(1 / 128, -1), k.Conv2D(8, 3, activation="relu"), k.Flatten(), k.Dense(2, "softmax")]
    network, x = keras.Sequential([keras.Input((16, 16, 3)), *layers]), rng.integers(0, 256, (800, 16, 16, 3), np.uint8)
    logits = np.log(network(x))
    network.layers[-1].bias.assign(-np.median(logits, axis=0))  # so that both classes occur
    (tmp_path / "images").mkdir()
    for i, pixels in enumerate(x):
        cv2.imwrite(str(tmp_path / f"images/{i}.png"), pixels[..., ::-1])
    manifest = convert(network, data=tmp_path / "images", max_probability_error=1e-6, output=tmp_path / "b")
    assert manifest.schema.image and risks == {sum(c.precision != "float32" for c in manifest.candidates)}
    assert {c.engine for c in manifest.candidates} == {"native", "litert"}
    assert sum(c.engine == "litert" and c.precision != "float32" for c in manifest.candidates) == 7
