"""The manual's commands work as they are written, from a wheel that is installed outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert not done.returncode, done.stdout + done.stderr
    return done.stdout + done.stderr


def files(package):
    return {path.relative_to(package) for path in package.rglob("*.*") if "__pycache__" not in path.parts}


def blocks(page):
    return re.findall(r"^```(python|sh|c)\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def follow(tmp_path_factory):
    """Runs a block of the manual in a folder."""
    site = tmp_path_factory.mktemp("site")
    run(*PIP, "wheel", *OFFLINE, ROOT, "-w", site)
    run(*PIP, "install", *OFFLINE, "--target", site, *site.glob("*.whl"))
    assert files(site / "edgekit") == files(ROOT / "edgekit")
    environment = os.environ | {"PYTHONPATH": str(site), "PATH": f"{site / 'bin'}{os.pathsep}{os.environ['PATH']}"}

    def block(folder, language, text):
        if language == "c":
            return (folder / "main.c").write_text(text)
        return run(*{"python": [sys.executable], "sh": ["sh", "-e"]}[language], "-c", text, cwd=folder, env=environment)

    assert str(site) in block(site.parent, "python", "import edgekit; print(edgekit.__file__)")
    return block


@pytest.fixture(scope="module")
def saved(follow, tmp_path_factory):
    """The model, scaler and tables of the first tutorial."""
    follow(folder := tmp_path_factory.mktemp("saved"), *blocks("docs/raspberry-pi.md")[0])
    return folder


def test_a_git_url_installs_every_file(tmp_path):
    copy = shutil.copytree(ROOT, tmp_path / "copy", ignore=shutil.ignore_patterns(".*", "build", "__pycache__"))
    for command in ("init", "add .", "-c user.name=test -c user.email=test@example.invalid commit -m test"):
        run("git", *command.split(), cwd=copy)
    run(*PIP, "install", *OFFLINE, "--target", tmp_path / "site", f"git+{copy.as_uri()}")
    assert files(tmp_path / "site/edgekit") == files(ROOT / "edgekit")


def test_the_readme(follow, saved, tmp_path):
    """`make` is asked what it would run, since its setup is this environment's and `make test` is this run."""
    (_, first), *others = blocks("README.md")
    planned = run("sh", "-e", "-c", first.replace("make ", "make -n "), cwd=ROOT)
    assert "pytest" in planned
    shown = follow(tmp_path, "sh", re.search(r"edgekit demo.*", planned)[0])
    assert re.search(r"Speed-up: \d+\.\dx", shown) and "simulated" in shown
    assert not re.search(r"(?i)warning|info:|cuda|absl|xnnpack", shown)
    assert len(pd.read_csv(tmp_path / "edgekit-demo/answers.csv")) == 3600
    shutil.copytree(saved, tmp_path, dirs_exist_ok=True)
    assert "5 rows: 5 ok" in "".join(follow(tmp_path, *block) for block in others)


@pytest.mark.parametrize(
    ("page", "skipped", "expected"), [("raspberry-pi", 1, "5 rows: 5 ok"), ("microcontroller", 0, "Verified.")]
)
def test_a_tutorial(follow, saved, tmp_path, page, skipped, expected):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    shutil.copytree(saved, tmp_path, dirs_exist_ok=True)
    assert expected in "".join(str(follow(tmp_path, *block)) for block in blocks(f"docs/{page}.md")[skipped:])


@pytest.mark.parametrize("version", ["3.11", "3.15"])
def test_a_bundle_runs_on_the_oldest_and_the_newest_python(cli, stress, version):
    python = ROOT / f"build/python{version}/bin/python"
    if not python.exists():
        pytest.skip("needs the environment that .ci/run makes")
    assert version in run(python, "--version")
    ours, theirs = cli("run", stress.bundle, stress.table, "--engine", "native").stdout, [python, "-m", "edgekit"]
    assert run(*theirs, "run", stress.bundle, stress.table, "--engine", "native", cwd=ROOT).startswith(ours)
    assert "native" in run(*theirs, "inspect", stress.bundle, cwd=ROOT)


def test_every_link_leads_to_a_page_and_a_heading():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], (
                page.name,
                anchor,
            )
