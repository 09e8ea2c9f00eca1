"""`convert` from end to end, judged by loading the bundle and asking the source."""

import json
import pickle
from dataclasses import replace

import cv2
import numpy as np
import pandas as pd
import pytest
import skops.io
import xgboost as xgb
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, OneHotEncoder, StandardScaler

import edgekit
from edgekit import EdgekitError
from edgekit.convert import convert
from edgekit.importers import sklearn_trees


@pytest.fixture
def out(tmp_path):
    return tmp_path / "model.edgekit"


@pytest.fixture
def table(rng):
    x = rng.normal(5, 3, (700, 12)).astype(np.float32)
    return x, np.digitize(x[:, 0] + x[:, 1], [8, 12])


def classifier(keras, x, y):
    k = keras.layers
    model = keras.Sequential([keras.Input(x.shape[1:]), k.Dense(16, "relu"), k.Dense(3, "softmax")])
    model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy")
    model.fit(x, y, epochs=5, verbose=0)
    return model


def test_files_to_a_bundle_with_both_engines_and_no_noise(keras, cli, table, tmp_path, out, capfd):
    x, y = table
    x[5, 3] = -np.inf  # in calibration data, this kills TFLite's converter
    scaler = StandardScaler().fit(x[6:])
    source = classifier(keras, scaler.transform(x[6:]), y[6:])
    source.save(tmp_path / "net.keras")
    skops.io.dump(scaler, tmp_path / "scaler.skops")
    np.savez(tmp_path / "data.npz", x=x, y=y)
    capfd.readouterr()
    result = cli(
        "convert",
        tmp_path / "net.keras",
        "--preprocess",
        tmp_path / "scaler.skops",
        "--data",
        tmp_path / "data.npz",
        "-o",
        out,
        "--classes",
        "low,<b>mid,high",
        "--all-forms",
    )
    assert capfd.readouterr() == ("", "")
    assert "Left out 1 sample" in result.stderr and "value 3 is infinite" in result.stderr
    assert all(name in result.stdout for name in ("native int8", "litert float16", "litert int16", "chosen"))
    expected = np.asarray(source(scaler.transform(x[6:])))
    for engine in ("native", "litert"):
        model = edgekit.load(out, engine=engine)
        assert model.engine == engine and np.abs(model(x[6:]) - expected).mean() < 0.01
        assert model.predict(x[6:][expected[:, 2].argmax()]) == "high"
    report = (out / "report.html").read_text()
    assert "&lt;b&gt;mid" in report and "<b>mid" not in report


def test_a_forced_precision_that_fails_names_the_option_and_keeps_the_old_bundle(keras, table, out):
    x, y = table
    convert(RandomForestClassifier(3).fit(x, y), output=out)
    before = (out / "manifest.json").read_bytes()
    source = classifier(keras, x, y)
    with pytest.raises(EdgekitError, match=r"(?s)native int8.*--max-probability-error.*litert int8"):
        convert(source, data=(x, y), output=out, precision="int8", max_probability_error=1e-7)
    with pytest.raises(EdgekitError, match="--min-check-samples"):
        convert(source, data=(x[:100], y[:100]), output=out, precision="int8")
    assert (out / "manifest.json").read_bytes() == before
    assert [path.name for path in out.parent.iterdir()] == [out.name]


def test_without_data_it_stays_at_float32_and_other_layers_go_to_litert(keras, rng, out, monkeypatch):
    monkeypatch.setenv("TF_USE_LEGACY_KERAS", "1")  # as importing tensorflow-model-optimization leaves it
    k = keras.layers
    words, level = keras.Input((4,), name="words"), keras.Input((4, 6), name="level")
    mixed = k.MultiHeadAttention(2, 3, name="attn")(level, level) + k.Dense(6)(words)[:, None]
    source = keras.Model({"words": words, "level": level}, [k.Lambda(lambda t: 2 * t)(mixed), k.Dense(1)(words)])
    manifest = convert(source, output=out)
    assert [candidate.name for candidate in manifest.candidates] == ["litert float32"]
    assert "no --data" in manifest.notes[0] and "has no C kernel" in manifest.notes[1]
    x = {"level": rng.normal(size=(3, 4, 6)), "words": rng.normal(size=(3, 4))}
    for found, expected in zip(edgekit.load(out)([x[s.name] for s in source.inputs]), source(x), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)
    with pytest.raises(EdgekitError, match="no 'native' engine"):
        edgekit.load(out, engine="native")
    with pytest.raises(EdgekitError, match="has no C kernel; use --engine litert"):
        convert(source, output=out, engine="native")


def test_a_vote_of_a_network_and_trees(keras, table, out):
    x, y = table
    members = [
        classifier(keras, x, y),
        RandomForestClassifier(3).fit(x, y),
        xgb.XGBClassifier(n_estimators=2).fit(x, y),
    ]
    convert(*members, data=(x, y), output=out, precision="float32")
    votes = [np.argmax(members[0](x), axis=1), members[1].predict(x), members[2].predict(x)]
    shares = np.eye(3)[votes].mean(axis=0)
    assert (shares.max(axis=1) < 1).any()
    for engine in ("native", "litert"):
        np.testing.assert_allclose(edgekit.load(out, engine)(x), shares, atol=1e-6)
        np.testing.assert_array_equal(edgekit.load(out, engine).predict(x), shares.argmax(axis=1))


def test_the_gate_judges_the_head_and_not_just_the_encoder(keras, rng, out):
    """Trees that split on the fine detail of a coarse embedding: int8 is close, and the labels are lost."""
    encoder = keras.Sequential([keras.Input((8,)), keras.layers.Dense(1, use_bias=False)])
    x = rng.normal(size=(1500, 8)).astype(np.float32)
    embedding = np.asarray(encoder(x))
    y = (embedding[:, 0] * 50).astype(int) % 2
    forest = RandomForestClassifier(5, random_state=0).fit(embedding, y)
    manifest = convert(encoder, head=forest, data=(x, y), output=out, objective="size")
    assert all(c.rejected for c in manifest.candidates if c.precision == "int8")
    assert (edgekit.load(out).predict(x) == forest.predict(embedding)).mean() > 0.99


def test_an_image_folder_gives_the_classes_and_lets_the_bundle_read_images(keras, cli, rng, tmp_path, out):
    for channel, name in [(0, "blue"), (2, "red")]:  # OpenCV writes BGR
        (tmp_path / "photos" / name).mkdir(parents=True)
        for i in range(5):
            pixels = rng.integers(60, size=(20 + i, 30, 3)) + 190 * np.eye(3)[channel]
            cv2.imwrite(tmp_path / "photos" / name / f"{i}.png", pixels.astype(np.uint8))
    k = keras.layers
    source = keras.Sequential([keras.Input((8, 8, 3)), k.Conv2D(2, 1), k.GlobalAveragePooling2D(), k.Softmax()])
    source.set_weights([np.array([[0, 0.02], [0, 0], [0.02, 0]]).reshape(1, 1, 3, 2), np.zeros(2)])
    convert(source, data=tmp_path / "photos", output=out)
    assert json.loads(cli("evaluate", out, tmp_path / "photos", "--json").stdout)["confusion"] == [[5, 0], [0, 5]]
    (tmp_path / "photos" / "red" / "broken.jpg").write_bytes(b"no picture")
    lines = cli("run", out, tmp_path / "photos").stdout.splitlines()
    assert lines[1].startswith("1,ok,blue/0.png,blue,") and lines[-1] == "11,invalid,red/broken.jpg,,,"


def test_a_pipeline_and_its_table_with_text_columns(cli, rng, tmp_path, out):
    frame = pd.DataFrame({"Proto": rng.choice(["tcp", "udp", "NA"], 300), "Bytes": rng.integers(9999, size=300)})
    verdict = np.where((frame.Proto == "NA") ^ (frame.Bytes > 4000), "=attack", "benign")
    steps = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["Proto"]),
        (make_pipeline(SimpleImputer(), FunctionTransformer(np.log1p), MinMaxScaler()), ["Bytes"]),
    )
    source = make_pipeline(steps, GradientBoostingClassifier(n_estimators=20)).fit(frame, verdict)
    skops.io.dump(source, tmp_path / "model.skops")
    frame.assign(verdict=verdict).to_csv(tmp_path / "flows.csv", index=False)
    cli("convert", tmp_path / "model.skops", "--data", tmp_path / "flows.csv", "--label", "verdict", "-o", out)
    metrics = json.loads(cli("evaluate", out, tmp_path / "flows.csv", "--json").stdout)
    assert metrics["accuracy"] == source.score(frame, verdict)
    rows = cli("run", out, "-", stdin="bytes;PROTO\n9;NA\n9;sctp\n;tcp\nmany;tcp\n-7;udp\n").stdout.splitlines()
    assert [row.split(",")[1] for row in rows] == ["status", "ok", "repaired", "repaired", "invalid", "invalid"]
    assert rows[1].split(",")[2] == "'=attack"
    rows = cli("run", out, "-", stdin="proto,bytes\nname,-\ntcp,9\nTotal,9\n").stdout.splitlines()
    assert [row.split(",")[1] for row in rows[1:]] == ["invalid", "ok", "invalid"]


@pytest.mark.parametrize("suffix", [".json", ".ubj"])
def test_a_reloaded_xgboost_model_stops_where_its_wrapper_does(table, tmp_path, out, suffix):
    x, y = table
    source = xgb.XGBClassifier(early_stopping_rounds=5, learning_rate=1)
    source.fit(x[:200], y[:200], eval_set=[(x[200:], y[200:])], verbose=False).save_model(tmp_path / f"m{suffix}")
    convert(tmp_path / f"m{suffix}", output=out)
    np.testing.assert_allclose(edgekit.load(out)(x), source.predict_proba(x), atol=1e-6)


def test_the_same_inputs_give_the_same_c_and_a_replaced_bundle_its_own_answers(table, tmp_path, out):
    x, y = table
    sources = []
    for labels in (y, y, 2 - y):
        model = HistGradientBoostingClassifier(max_iter=3).fit(x, labels)
        skops.io.dump(model, tmp_path / "model.skops")
        convert(tmp_path / "model.skops", output=out, trees="m2cgen")
        np.testing.assert_array_equal(edgekit.load(out).predict(x), model.predict(x))
        sources.append({path.name: path.read_text() for path in (out / "c").iterdir()})
    assert sources[0] == sources[1] != sources[2]


def test_a_large_head_gets_no_m2cgen_c(table, out):
    manifest = convert(RandomForestClassifier(20).fit(*table), output=out, max_m2cgen_nodes=100)
    assert not (out / "m2cgen").exists() and "--max-m2cgen-nodes" in manifest.notes[0]


def test_leaves_of_many_classes_count_toward_that_size(rng, out):
    x = rng.normal(size=(4000, 5))
    source = RandomForestClassifier(1, random_state=0).fit(x, np.arange(4000) % 100)
    assert "which count as" in convert(source, output=out).notes[0]
    np.testing.assert_array_equal(edgekit.load(out).predict(x), source.predict(x))


def test_beyond_its_range_a_calibrated_tflite_hands_over_to_the_native_engine(keras, table, out):
    x, y = table
    source, far = classifier(keras, x, y), 40 * x[:50]
    options = {"data": x, "output": out, "precision": "int8", "min_agreement": 0.9, "max_probability_error": 0.05}
    assert convert(source, **options).program.networks[0].tflite.limits
    assert (edgekit.load(out, "litert").predict(far) == np.argmax(source(far), axis=1)).mean() > 0.95
    convert(source, engine="litert", **options)
    with pytest.raises(edgekit.InputError, match="calibrated range"):
        edgekit.load(out)(far)


def test_trees_that_are_one_step_off_fail_even_where_the_data_would_not_show_it(table, out, monkeypatch):
    right = sklearn_trees._tree

    def one_step_off(tree, value):
        return replace(right(tree, value), threshold=np.nextafter(right(tree, value).threshold, np.float32(99)))

    monkeypatch.setattr(sklearn_trees, "_tree", one_step_off)
    with pytest.raises(EdgekitError, match="do not match the source"):
        convert(RandomForestClassifier(3, random_state=0).fit(*table), data=table[0][:3], output=out)


def test_a_mixed_precision_file_with_a_free_axis_converts_as_float32(keras, rng, tmp_path, out):
    def build(dtype):
        return keras.Sequential([keras.Input((None, 3)), keras.layers.GRU(4, dtype=dtype), keras.layers.Dense(2)])

    mixed, plain, x = build("mixed_float16"), build("float32"), rng.normal(size=(9, 5, 3))
    plain.set_weights(mixed.get_weights())
    mixed.save(tmp_path / "m.keras")
    convert(tmp_path / "m.keras", data=x, output=out)
    np.testing.assert_allclose(edgekit.load(out, "native")(x), plain(x), atol=1e-5)
    with pytest.raises(EdgekitError, match="mixed precision"):
        convert(mixed, data=x, output=out)


def test_a_stateful_layer_is_refused_by_name(keras, out):
    source = keras.Sequential([keras.Input((3, 2), batch_size=1), keras.layers.LSTM(2, stateful=True, name="memory")])
    with pytest.raises(EdgekitError, match="'memory' is stateful"):
        convert(source, output=out)


def test_files_that_hold_code_need_trust(keras, cli, table, tmp_path, out):
    (tmp_path / "m.pkl").write_bytes(pickle.dumps(RandomForestClassifier(2).fit(*table)))
    skops.io.dump(FunctionTransformer(json.dumps), tmp_path / "m.skops")
    for suffix in (".keras", ".h5"):
        keras.Sequential([keras.Input((2,)), keras.layers.Lambda(lambda x: x)]).save(tmp_path / f"m{suffix}")
    for suffix in (".pkl", ".skops", ".keras", ".h5"):
        assert "--trust-pickle" in cli("convert", tmp_path / f"m{suffix}", "-o", out, status=1).stderr
    cli("convert", tmp_path / "m.pkl", "-o", out, "--trust-pickle")


@pytest.mark.parametrize("suffix", [".keras", ".h5", ".skops", ".json", ".ubj", ".txt"])
@pytest.mark.parametrize("content", [b"", b"{ not a model"])
def test_a_damaged_model_file_is_named(cli, tmp_path, out, suffix, content):
    (tmp_path / f"m{suffix}").write_bytes(content)
    assert f"m{suffix}" in cli("convert", tmp_path / f"m{suffix}", "-o", out, status=1).stderr


def test_a_custom_layer_converts_from_python_and_its_file_says_so(keras, cli, rng, tmp_path, out):
    class Squash(keras.layers.Layer):
        def call(self, x):
            return x / (1 + x * x)

    keras.Sequential([keras.Input((3,)), Squash(), keras.layers.Dense(2)]).save(tmp_path / "m.keras")
    assert "load it in Python" in cli("convert", tmp_path / "m.keras", "-o", out, status=1).stderr
    source, x = (
        keras.models.load_model(tmp_path / "m.keras", custom_objects={"Squash": Squash}),
        rng.normal(size=(9, 3)),
    )
    convert(source, output=out)
    np.testing.assert_allclose(edgekit.load(out)(x), source(x), atol=1e-5)
