"""`edgekit serve`, through HTTP on loopback and through a real browser."""

import base64
import contextlib
import io
import os
import re
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier

import edgekit
from edgekit import EdgekitError
from edgekit.convert import convert
from edgekit.edge_runtime.server import create_app

MARKUP, FORMULA = "<img src=x onerror=alert(1)>", "=1+1"


@pytest.fixture(scope="module")
def flows(tmp_path_factory):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["bytes", MARKUP])
    forest = RandomForestClassifier(5, random_state=0).fit(frame, np.where(frame.bytes > 0, FORMULA, "<b>benign"))
    convert(forest, output=(bundle := tmp_path_factory.mktemp("flows") / "<u>flows"))
    return bundle, frame, forest


def client(bundle, **options):
    return create_app(edgekit.load(bundle), "test", 10_000, **options).test_client()


def test_predict_takes_lists_and_named_values(flows):
    bundle, frame, forest = flows
    for inputs in (frame[:3].to_numpy().tolist(), frame[:3].iloc[:, ::-1].to_dict("records")):
        found = client(bundle).post("/predict", json={"inputs": inputs}).json
        np.testing.assert_allclose(found["outputs"], forest.predict_proba(frame[:3]), atol=1e-6)
        assert found["labels"] == forest.predict(frame[:3]).tolist()
    assert client(bundle).post("/predict", json={"inputs": {"bytes": 2, MARKUP: None}}).json["labels"] == FORMULA
    assert client(bundle).get("/health").json["status"] == "ok"


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ("[1, 2]", 400, "should be JSON"),
        ("[" * 9000, 400, "should be JSON"),
        ('{"inputs": [1, 2, 3]}', 400, "shape (2,)"),
        ('{"inputs": [1, "two"]}', 400, "not an array of numbers"),
        ('{"inputs": [1, ' + "9" * 400 + "]}", 400, "not an array of numbers"),
        ('{"inputs": [Infinity, 2]}', 400, "'bytes' is infinite"),
        ('{"inputs": {"bytes": 1}}', 400, "lacks the column"),
        (" " * 10_001, 413, "at most 10,000 bytes"),
    ],
    ids=range(8),
)
def test_a_bad_request_is_told_why(flows, body, status, cause):
    response = client(flows[0]).post("/predict", data=body)
    assert response.status_code == status and cause in response.json["error"]


def test_other_addresses_need_a_token_and_other_host_names_are_refused(flows):
    with pytest.raises(EdgekitError, match="needs --token"):
        client(flows[0], host="0.0.0.0")
    assert client(flows[0]).get("/health", headers={"Host": "rebound.example"}).status_code == 400
    guarded = client(flows[0], host="0.0.0.0", token="s3cret", names=["pi.example"])
    assert [
        guarded.get("/", **auth).status_code for auth in ({}, {"auth": ("", "wrong")}, {"auth": ("me", "s3cret")})
    ] == [401, 401, 200]
    for host, status in [("pi.example:8000", 200), ("rebound.example", 400)]:
        assert guarded.get("/health", headers={"Host": host, "Authorization": "Bearer s3cret"}).status_code == status


@contextlib.contextmanager
def serving(bundle):
    command = [sys.executable, "-m", "edgekit", "serve", bundle, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+/", server.stderr.readline())[0]
        finally:
            server.kill()


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs Chromium and its driver")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    quiet = ["disable-gpu", "disable-quic", "no-first-run", "disable-background-networking", "disable-component-update"]
    for flag in ["headless", "disable-sync", f"user-data-dir={tmp_path_factory.mktemp('chromium')}", *quiet]:
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        phone = {"width": 375, "height": 700, "deviceScaleFactor": 1, "mobile": False}
        driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
        driver.implicitly_wait(20)
        yield driver


def find(browser, selector):
    return browser.find_element("css selector", selector)


def assert_plain_and_narrow(browser):
    assert browser.execute_script("return document.querySelectorAll('img, u, script, link').length") == 0
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")


def submit(browser, url, role, file=None, values=()):
    browser.get(url)
    for i, value in enumerate(values):
        find(browser, f"input[name='{i}']").send_keys(value)
    if file:
        find(browser, "input[type=file]").send_keys(str(file))
    find(browser, "#upload" if file else "#answer").click()
    text = find(browser, f"[role={role}]").text
    assert_plain_and_narrow(browser)
    return text


def test_the_form_and_the_table_upload(browser, flows, tmp_path):
    bundle, frame, forest = flows
    frame.to_csv(file := tmp_path / "<u>day.csv", index=False)
    with serving(bundle) as url:
        assert submit(browser, url, "status", values=["-1,5", "0"]) == "<b>benign"
        assert MARKUP in find(browser, "form").text
        assert "'lots' in column 'bytes' is not a number" in submit(browser, url, "alert", values=["lots", "0"])
        assert submit(browser, url, "status", file) == "<u>day.csv: 200 rows: 200 ok"
        download = base64.b64decode(find(browser, "a[download]").get_attribute("href").partition(",")[2])
        assert pd.read_csv(io.BytesIO(download)).label.tolist() == [
            "'" * (y == FORMULA) + y for y in forest.predict(frame)
        ]
        file.write_text("a,b\n1,2\n")
        assert "lacks the column(s) 'bytes'" in submit(browser, url, "alert", file)


def test_a_recording_gets_a_timeline(browser, stress, tmp_path):
    (tmp_path / "short.csv").write_text("".join(stress.table.read_text().splitlines(True)[:4]))
    with serving(stress.bundle) as url:
        assert "2,400 rows" in submit(browser, url, "status", stress.table)
        assert len(find(browser, "svg polyline").get_attribute("points").split()) > 100
        assert "a window is 8 rows" in submit(browser, url, "alert", tmp_path / "short.csv")


def test_an_image_gets_each_members_vote(browser, keras, tmp_path):
    k, members = keras.layers, []
    for bias in (0, 0, 50):
        members.append(keras.Sequential([keras.Input((4, 4, 3)), k.GlobalAveragePooling2D(), k.Dense(2, "softmax")]))
        members[-1].set_weights([np.array([[0, 0.05], [0, 0], [0.05, 0]]), np.array([bias, 0])])
    for name, colour in [("blue", (255, 0, 0)), ("red", (0, 0, 255))]:
        (tmp_path / "photos" / name).mkdir(parents=True)
        for i in range(3):
            cv2.imwrite(tmp_path / f"photos/{name}/{i}.png", np.full((9, 9, 3), colour, np.uint8))
    convert(members, data=tmp_path / "photos", output=tmp_path / "b")
    (tmp_path / "text.png").write_text("no picture")
    with serving(tmp_path / "b") as url:
        assert submit(browser, url, "status", tmp_path / "photos/red/0.png") == "red"
        assert re.search(r"member 1 red .*\nmember 2 red .*\nmember 3 blue", find(browser, "body").text)
        assert "not a readable image" in submit(browser, url, "alert", tmp_path / "text.png")
    named = client(tmp_path / "b").post("/predict", json={"inputs": str(tmp_path / "photos/red/0.png")})
    assert named.status_code == 400 and "not an array of numbers" in named.json["error"]


def test_reports_fit_a_phone_and_keep_names_as_text(browser, flows, stress):
    for report in (flows[0] / "report.html", stress.bundle / "report.html", stress.run / "report.html"):
        browser.get(report.as_uri())
        assert find(browser, ".verdict").text and find(browser, "svg").is_displayed()
        assert_plain_and_narrow(browser)
