"""The image recipe, on drawn pictures and tiny networks with random weights."""

import json
import urllib.error
from dataclasses import replace

import cv2
import numpy as np
import pytest

import edgekit
from edgekit import EdgekitError
from edgekit.convert import convert
from edgekit.formats.run_folder import RUN
from edgekit.train.mpox import backbones, duplicates, photos
from edgekit.train.options import MpoxOptions
from edgekit.train.splitting import FOLDS

SMALL = MpoxOptions(members="mobilenet", alpha=0.25, size=32, per_class=24, epochs=8)
COLOURS = {"blue": (200, 60, 60), "green": (60, 200, 60), "red": (60, 60, 200)}


def picture(rng, colour=(128, 128, 128), side=96):
    blots = cv2.resize(rng.normal(size=(12, 12, 1)), (side, side), interpolation=cv2.INTER_CUBIC)
    return np.clip(np.array(colour) + 35 * blots[..., None], 0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """blue/0 is there twice, and green/0 also as a red one."""
    root, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for name, colour in COLOURS.items():
        (root / name).mkdir()
        for i in range(12):
            cv2.imwrite(root / name / f"{i}.png", picture(rng, colour))
    cv2.imwrite(root / "blue/again.JPG", cv2.resize(cv2.imread(root / "blue/0.png"), (150, 150)))
    cv2.imwrite(root / "red/mistake.png", cv2.imread(root / "green/0.png"))
    (root / "red/broken.jpg").write_bytes(b"no picture")
    return root


def test_edited_copies_are_duplicates_and_other_pictures_are_not(rng):
    pictures = [picture(rng, side=224) for _ in range(6)]
    cropped = cv2.resize(pictures[2][20:190, 30:200], (224, 224))
    pictures += [pictures[0][:, ::-1], cv2.convertScaleAbs(pictures[1], alpha=0.8, beta=10), cropped]
    assert sorted(map(sorted, duplicates.find_pairs(np.array(pictures)))) == [[0, 6], [1, 7], [2, 8]]


def test_a_photograph_stays_on_one_side_and_each_is_tested_once(folder):
    read, tested = photos.read_photos(folder, SMALL), []
    assert [{read.names[i] for i in pair} for pair in read.conflicts] == [{"green/0.png", "red/mistake.png"}]
    for fold in range(FOLDS):
        division = photos.divide(read, replace(SMALL, fold=fold))
        parts = [
            {read.names[i].replace("again.JPG", "0.png") for i in items[:, 0]} for items in vars(division).values()
        ]
        assert sum(map(len, parts)) == len(set.union(*parts)) == 35 and not division.test[:, 1].any()
        assert np.bincount(read.labels(division.train)).tolist() == [24] * 3
        tested += parts[2]
    assert len(tested) == len(set(tested)) == 35
    paper = photos.divide(read, replace(SMALL, protocol="paper"))
    assert set(paper.train[:, 0]) & set(paper.test[:, 0])


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("mobilenet", "mobilenet"),
        ("resnet50", "resnet50"),
        ("vgg16", "vgg16"),
        ("inceptionv3", "inception_v3"),
        ("xception", "xception"),
    ],
)
def test_each_architecture_scales_its_input_as_keras_does_and_converts(keras, rng, tmp_path, name, module):
    stock = getattr(keras.applications, backbones._APPLICATIONS[name])
    source = stock(include_top=False, weights=None, input_shape=(75, 75, 3), **{"alpha": 0.25} if "mob" in name else {})
    for layer in source.layers:  # or an untrained network's values fade to nothing
        if isinstance(layer, keras.layers.BatchNormalization) and name != "resnet50":
            layer.moving_variance.assign(np.full(layer.gamma.shape if layer.scale else layer.beta.shape, 0.4))
    source.save_weights(file := tmp_path / "w.weights.h5")
    network = backbones.backbone(name, str(file), replace(SMALL, size=75))
    x = np.array([picture(rng, colour, 75) for colour in COLOURS.values()], np.float32)
    expected = np.mean(source(getattr(keras.applications, module).preprocess_input(x.copy())), axis=(1, 2))
    np.testing.assert_allclose(network(x)[:, -expected.shape[1] :], expected, atol=1e-4 * expected.max())
    convert(network, output=tmp_path / "b")
    np.testing.assert_allclose(edgekit.load(tmp_path / "b")(x), network(x), atol=1e-4 * np.max(network(x)))


def test_weights_that_cannot_be_had_are_an_error_that_says_what_to_do(cli, keras, folder, tmp_path, monkeypatch):
    def offline(*_, **__):
        raise urllib.error.URLError("no network")

    monkeypatch.setattr("keras.src.utils.file_utils.get_file", offline)
    (tmp_path / "w.h5").write_bytes(b"not weights")
    for weights, advice in [
        ([], "--weights vgg16=FILE, or the preset --weights hf://"),
        (["--weights", tmp_path / "w.h5"], "check the file"),
        (["--weights", "absent.h5"], "do not exist"),
    ]:
        shown = cli("train", "mpox", folder, "-o", tmp_path / "run", "--members", "VGG-16", *weights, status=1)
        assert advice in shown.stderr and not (tmp_path / "run").exists()
    with pytest.raises(EdgekitError, match="MEMBER=SOURCE"):
        backbones.sources(["vgg16", "mobilenet"], ["w.h5"])


@pytest.fixture
def tiny(keras, monkeypatch):
    """In place of the pretrained networks."""

    def build(name, source, options):
        k, width = keras.layers, 4 + len(name)
        layers = [k.Rescaling(1 / 128, -1), k.Conv2D(width, 3, 2, activation="relu"), k.GlobalAveragePooling2D()]
        x = pixels = keras.Input((options.size, options.size, 3))
        for layer in layers:
            x = layer(x)
        return keras.Model(pixels, x, name=f"{name}_features")

    monkeypatch.setattr(backbones, "backbone", build)


@pytest.mark.usefixtures("tiny")
def test_a_weighted_vote_and_its_student_from_folders_to_labels(cli, folder, tmp_path):
    options = "--members mobilenet,resnet50,vgg16 --size 32 --per-class 200 --vote weighted --distill mobilenet"
    shown = cli("train", "mpox", folder, "-o", tmp_path / "run", *options.split(), "--fine-tune", 1)
    assert "red/mistake.png" in shown.stdout and "not a diagnosis" in shown.stdout and "broken.jpg" in shown.stderr
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert metrics["test"] == metrics["models"]["distilled"]["test"] and metrics["test"]["accuracy"] > 0.8
    assert len(RUN.open(tmp_path / "run").record.pipeline.members) == 1

    cli("convert", tmp_path / "run/models/vote", "-o", tmp_path / "b", "--precision", "float32")
    found = json.loads(cli("evaluate", tmp_path / "b", tmp_path / "run/models/vote/test.npz", "--json").stdout)
    assert found["confusion"] == metrics["models"]["weighted vote"]["test"]["confusion"]
    model, files = edgekit.load(tmp_path / "b"), [folder / name / "3.png" for name in COLOURS]
    assert model.predict(files).tolist() == list(COLOURS)
    np.testing.assert_array_equal(model(files[0].read_bytes()), model(cv2.imread(files[0])[..., ::-1]))
