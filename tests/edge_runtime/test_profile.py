"""What `profile` reports and when it fails. How fast anything is belongs to the benchmarks."""

import json
import shutil

import pytest

import edgekit
from edgekit.edge_runtime import machine, tuning


@pytest.fixture(scope="module")
def profiled(cli, stress, tmp_path_factory):
    folder = tmp_path_factory.mktemp("profile")
    bundle = shutil.copytree(stress.bundle, folder / "<i>copy")
    result = cli("profile", bundle, "--json", "--seconds", 0.05, "--html", folder / "profile.html", "--tune")
    return bundle, json.loads(result.stdout), (folder / "profile.html").read_text()


def test_both_engines_are_measured_and_the_faster_is_recorded(profiled):
    bundle, results, page = profiled
    assert {result["engine"] for result in results} == {"native", "litert"}
    for result in results:
        assert 0 < result["p50_us"] <= result["p90_us"] <= result["p99_us"]
        assert result["cold_start_ms"] > 0 and result["peak_memory_bytes"] > result["size_bytes"] > 0
        assert set(result["stages"]) == {"preprocessing", "network", "head and output"}
        assert {1, 1024} <= {case["batch"] for case in result["throughput"]} and result["machine"]["cpu"]
        assert any("Recurrent" in layer["name"] for layer in result["layers"]) == (result["engine"] == "native")
    assert tuning.preferred_engine(bundle) == min(results, key=lambda result: result["p50_us"])["engine"]
    assert "&lt;i&gt;copy" in page and "<i>" not in page and "http" not in page


def test_a_tuned_engine_holds_for_this_kind_of_machine_only(stress, tmp_path, monkeypatch):
    bundle = shutil.copytree(stress.bundle, tmp_path / "copy")
    tuning.record(bundle, "litert")
    assert edgekit.load(bundle).engine == "litert"
    edgekit.formats.bundle.BUNDLE.check_replaceable(bundle)
    monkeypatch.setattr(machine, "cpu_name", lambda: "another CPU")
    assert edgekit.load(bundle).engine == edgekit.load(stress.bundle).engine


def test_budgets_and_baselines_set_the_exit_status(cli, profiled, tmp_path, monkeypatch):
    bundle, results, _ = profiled
    monkeypatch.setattr("edgekit.edge_runtime.profiler.profile", lambda *_: results)
    assert "Time per layer" in cli("profile", bundle, "--max-latency", "10 s", "--max-memory", "8GB").stdout
    assert "p50 is" in cli("profile", bundle, "--max-latency", "1ns", status=1).stderr
    assert "such as 2ms" in cli("profile", bundle, "--max-latency", "2", status=2).stderr
    for factor, status in [(0.9, 0), (0.8, 1)]:
        (tmp_path / "old.json").write_text(json.dumps([old | {"p50_us": old["p50_us"] * factor} for old in results]))
        cli("profile", bundle, "--baseline", tmp_path / "old.json", status=status)
    (tmp_path / "old.json").write_text("[]")
    assert "not in the baseline" in cli("profile", bundle, "--baseline", tmp_path / "old.json", status=1).stderr


def test_a_raspberry_pis_temperature_and_throttling_are_read(monkeypatch):
    files = {"temp": "81500", "get_throttled": "50004", "scaling_governor": "ondemand", "model": "Raspberry Pi 4"}
    monkeypatch.setattr(machine, "_text", lambda path: files.get(path.rpartition("/")[2], ""))
    state = machine.state()
    assert (state["cpu"], state["temperature_c"], state["governor"]) == ("Raspberry Pi 4", 81.5, "ondemand")
    assert state["throttling"] == ["throttled", "earlier under-voltage", "earlier throttled"]
