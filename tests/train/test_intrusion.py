"""The intrusion recipes on simulated flows, written as the real data sets are."""

import gzip
import io
import json

import numpy as np
import pandas as pd
import pytest

from edgekit import InputError
from edgekit.inputs.flow_names import UNSW_COLUMNS, flow_name
from edgekit.train import core
from edgekit.train.intrusion import detectors, ids, trifusion
from edgekit.train.intrusion.flows import read_flows
from edgekit.train.options import IdsOptions, TrifusionOptions

CIC_NAMES = {  # of 2018, and of 2017
    "Dst Port": " Destination Port",
    "Tot Bwd Pkts": " Total Backward Packets",
    "TotLen Fwd Pkts": "Total Length of Fwd Packets",
    "Flow Byts/s": "Flow Bytes/s",
    "Fwd Header Len": " Fwd Header Length",
    "Init Fwd Win Byts": "Init_Win_bytes_forward",
    "Label": " Label",
}


def unsw(seed, count=1500):
    rng = np.random.default_rng(seed)
    family = rng.choice(["", "DoS", "Generic", " Fuzzers", "Backdoors"], count, p=[0.6, 0.1, 0.1, 0.1, 0.1])
    attack = family != ""
    frame = pd.DataFrame(0, index=range(count), columns=UNSW_COLUMNS.split())
    return frame.assign(
        srcip="10.0.0.1",
        dstip="10.0.0.2",
        sport=rng.choice(["0xc0a8", "-", "1024", "40000"], count),
        dsport=rng.choice([22, 53, 80], count),
        proto=rng.choice(["tcp", "udp", "arp"], count),
        state=rng.choice(["FIN", "CON"], count),
        dur=rng.exponential(1, count).round(5),
        sbytes=rng.lognormal(5 + 2.5 * attack).astype(int),
        dbytes=rng.lognormal(7 - 2.5 * attack).astype(int),
        spkts=rng.integers(1, 30, count),
        dpkts=rng.integers(30, size=count),
        attack_cat=family,
        label=attack.astype(int),
    )


def cic(seed, count=1500):
    rng = np.random.default_rng(seed)
    label = rng.choice(["Benign", "SQL Injection", "DDoS"], count, p=[0.6, 0.2, 0.2])
    values = {
        name: rng.lognormal(4 + i % 3 * (label != "Benign")).round(2) for i, name in enumerate(list(CIC_NAMES)[:-1])
    }
    return pd.DataFrame(values).assign(Timestamp="14/02/2018 08:31:01", Label=label)


def saved(frame, path, **options):
    frame.to_csv(path, index=False, **options)
    return path


def test_every_layout_of_the_same_flows_reads_alike(tmp_path):
    frame, options = unsw(0, 60), IdsOptions()
    bot = frame.rename(columns={"dsport": "dport", "label": "attack", "attack_cat": "category", "srcip": "saddr"})
    header, *rows = frame.to_csv(index=False).splitlines()
    (tmp_path / "joined.csv.gz").write_bytes(gzip.compress("\n".join([header, *rows[:9], header, *rows[9:]]).encode()))
    files = [
        saved(frame, tmp_path / "clean.csv"),
        saved(frame, tmp_path / "official.csv", header=False, encoding="utf-8-sig"),
        saved(bot, tmp_path / "bot.csv", sep=";", quoting=2),
        saved(bot.rename(columns=str.upper).iloc[:, ::-1], tmp_path / "bot.tsv", sep="\t"),
        tmp_path / "joined.csv.gz",
    ]
    clean, *others = (read_flows([file], *ids.wanted(options), options) for file in files)
    assert set(np.nan_to_num(clean.x[:, clean.names.index("sport")], nan=-1)) == {0xC0A8, -1, 1024, 40000}
    assert set(clean.families) == {"benign", "DoS", "Generic", "Fuzzers", "Backdoors"}
    for other in others:
        np.testing.assert_array_equal(other.x, clean.x)
        np.testing.assert_array_equal(other.families, clean.families)


def test_the_editions_of_cicflowmeter_name_the_same_columns():
    assert all(flow_name(new) == flow_name(old) for new, old in CIC_NAMES.items())
    assert flow_name("Fwd Pkts/s") != flow_name("Fwd Pkts/b Avg") != flow_name("Bwd Pkts/b Avg")


def test_dropped_rows_are_counted_with_their_reasons(tmp_path):
    frame = cic(0).astype({"Dst Port": object})
    frame.loc[0:2, "Flow Byts/s"], frame.loc[3, "Dst Port"], frame.loc[4:5, "Label"] = np.nan, "ssh", ""
    notes = " ".join(
        trifusion.prepare([saved(pd.concat([frame, frame[10:17]]), tmp_path / "a.csv")], TrifusionOptions()).notes
    )
    for reason in (
        "2 without a label",
        "1 unreadable, first row 4: 'ssh'",
        "3 row(s): incomplete",
        "7 row(s): exact repeats",
    ):
        assert reason in notes


def test_missing_columns_and_labels_are_listed(cli, tmp_path):
    file = saved(unsw(0, 50).drop(columns=["sport", "state"]), tmp_path / "a.csv")
    assert "'sport', 'state'" in cli("train", "ids", "--target", file, "-o", tmp_path / "run", status=1).stderr
    with pytest.raises(InputError, match=r"'fine'.*--benign"):
        trifusion.prepare([saved(cic(0).replace("Benign", "fine"), tmp_path / "b.csv")], TrifusionOptions())


@pytest.mark.parametrize("word", ["legit", "Background", "no attack", "unbedenklich"])
def test_another_word_for_harmless_is_not_trained_as_an_attack(tmp_path, word):
    frame = cic(0, 300)
    frame.loc[200:, "Label"] = frame.Label[200:].replace("Benign", word)
    file = saved(frame, tmp_path / "a.csv")
    with pytest.raises(InputError, match=f"labelled '{word}' are harmless.*--benign.*'DDoS'"):
        read_flows([file], ["Dst Port"], [], TrifusionOptions())
    with pytest.raises(InputError, match="labelled 'Benign' are harmless"):
        read_flows([file], ["Dst Port"], [], TrifusionOptions(benign=word))
    flows = read_flows([file], ["Dst Port"], [], TrifusionOptions(benign=f"benign,{word}"))
    np.testing.assert_array_equal(flows.y, frame.Label.isin(["DDoS", "SQL Injection"]))


def rows_of(x):
    return {row.tobytes() for row in np.asarray(x, np.float32)}


@pytest.mark.parametrize("protocol", ["default", "paper"])
def test_no_test_row_or_copy_of_one_reaches_a_fitted_step(tmp_path, monkeypatch, protocol):
    """Every flow comes three times, once under another attack's name. The paper's split shows that this can fail."""
    from sklearn.compose import ColumnTransformer
    from sklearn.pipeline import Pipeline

    seen, prepared, leaks = [], [], []
    for owner in (ColumnTransformer, Pipeline):
        monkeypatch.setattr(owner, "fit", lambda self, x, fit=owner.fit: (seen.append(x), fit(self, x))[1])
    monkeypatch.setattr(
        trifusion, "select", lambda part, n, select=trifusion.select: (seen.append(part.x), select(part, n))[1]
    )
    monkeypatch.setattr(detectors, "write", lambda *_: None)

    def train_network(name, build, paper, data, *_):
        prepared.append(data)
        seen.extend([data.splits.train.x, data.splits.validation.x])
        leaks.append(bool(rows_of(data.splits.test.x) & set().union(*map(rows_of, seen))))
        return detectors.Detector(detectors.Trained(None, None, [detectors.Chain()]), data, 0, {})

    monkeypatch.setattr(detectors, "train_network", train_network)
    flows, others = unsw(0), cic(0)
    file = saved(pd.concat([flows, flows, flows.replace("DoS", "Exploits")]), tmp_path / "unsw.csv")
    source = saved(pd.concat([flows, unsw(1)]), tmp_path / "source.csv")
    ids.train([source], [file], tmp_path / "run", IdsOptions(protocol=protocol))
    file = saved(pd.concat([others, others, others.replace("DDoS", "Bot")]), tmp_path / "cic.csv")
    trifusion.train([file], tmp_path / "run", TrifusionOptions(protocol=protocol))
    assert leaks[1:] == [protocol == "paper"] * 3  # the evaluation, the deployed model and TriFusion-Net
    assert "Fuzzers" not in prepared[1].splits.train.families and "Fuzzers" in prepared[1].splits.test.families
    assert "Fuzzers" in prepared[2].splits.train.families


def test_the_threshold_leaves_room_for_new_flows(rng):
    threshold = detectors.threshold_for(rng.random(2000), 0.05)
    assert 0.03 < 1 - threshold < 0.05
    assert detectors.threshold_for(np.array([0.2, 0.2, 0.1]), 0.0) > 0.2


def test_small_data_gets_more_steps_and_large_data_the_papers_settings():
    paper = detectors.Paper(2_000_000, 15, 256, 2e-5)
    assert detectors.schedule(paper, 1_500_000, IdsOptions()) == core.Schedule(15, 256, 2e-5)
    small = detectors.schedule(paper, 5000, IdsOptions())
    assert small.epochs * 5000 / small.batch_size > 3900 and small.learning_rate > 2e-5


def test_ids_from_training_to_a_verdict_for_every_row(cli, tmp_path):
    source, target, run, bundle = (
        saved(unsw(1, 400), tmp_path / "s.csv"),
        saved(unsw(2, 3000), tmp_path / "t.csv"),
        tmp_path / "run",
        tmp_path / "b",
    )
    cli("train", "ids", "--source", source, "--target", target, "-o", run, "--epochs", 5, "--max-fpr", 0.03)
    metrics = json.loads((run / "metrics.json").read_text())
    assert list(metrics["models"]) == ["source", "target", "transfer", "deployed"]
    held_out = metrics["models"]["target"]
    assert list(held_out["test_sets"]) == ["known", "unknown", "all"] and held_out["families"]["Fuzzers"]["unknown"]
    assert metrics["model"] == "deployed" and not metrics["families"]["Fuzzers"]["unknown"]
    assert "Fuzzers" in np.load(run / "data.npz")["families"]
    assert metrics["test"]["roc_auc"] > 0.9 and metrics["validation"]["fpr"] <= 0.03

    cli("convert", run, "-o", bundle, "--engine", "native", "--precision", "int16")
    manifest = json.loads((bundle / "manifest.json").read_text())
    assert manifest["task"]["threshold"] == metrics["threshold"] != 0.5
    assert {"false-positive rate", "recall drop of 'DoS'"} <= {f["name"] for f in manifest["candidates"][0]["figures"]}
    found = json.loads(cli("evaluate", bundle, run / "test.npz", "--json").stdout)
    assert all(found[key] == pytest.approx(metrics["test"][key], abs=0.005) for key in ("accuracy", "f1", "roc_auc"))
    assert json.loads(cli("evaluate", bundle, target, "--json").stdout)["roc_auc"] > 0.9

    rows = unsw(3, 4).assign(sport=1, dur=["0.1", "Infinity", "", "0.1"], proto=["TCP", "tcp", "tcp", "sctp"])
    answers = pd.read_csv(io.StringIO(cli("run", bundle, "-", stdin=rows.to_csv(index=False, header=False)).stdout))
    assert answers.status.tolist() == ["ok", "repaired", "repaired", "repaired"]
    assert answers.label.isin(["benign", "malicious"]).all()
    units = rows.to_csv(index=False).replace("\n", "\n" + "-," * 48 + "-\n", 1)
    assert "row 1: it has no numbers" in cli("run", bundle, "-", stdin=units).stderr

    cli("train", "ids", "--source", run, "--target", source, "-o", tmp_path / "mine", "--epochs", 1, "--unknown", "")
    assert list(json.loads((tmp_path / "mine/metrics.json").read_text())["models"]) == ["target", "transfer"]


def test_trifusion_compares_its_rivals_and_runs_on_another_editions_names(cli, tmp_path):
    old = cic(1).rename(columns=CIC_NAMES).replace("Benign", "BENIGN").drop(columns="Timestamp")
    old.insert(2, " Fwd Header Length", old[" Fwd Header Length"], allow_duplicates=True)
    files = saved(cic(0), tmp_path / "2018.csv"), saved(old, tmp_path / "2017.csv")
    table = cli(
        "train", "trifusion", *files, "-o", tmp_path / "run", "--model", "all", "--epochs", 1, "--features", 4
    ).stdout
    assert all(name in table for name in trifusion.MODELS)
    assert all(text in (tmp_path / "run/report.html").read_text() for text in ("ROC", "Learning", "Confusion", "<svg"))
    cli("convert", tmp_path / "run/models/xgboost", "-o", tmp_path / "b")
    assert json.loads(cli("evaluate", tmp_path / "b", files[1], "--json").stdout)["f1"] > 0.8
