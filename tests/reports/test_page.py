import json
import os
import re
import shutil
import subprocess
from html import unescape
from xml.etree import ElementTree

import numpy as np
import pytest

from gatelab.api.report import write_outputs
from gatelab.reports.figures.registry import FigureKind

NAMES = ["<script>document.title='ran'</script>", '$x$ & "y"', "<img src=x onerror=alert(1)>"]
CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]
# The page allows no script, so another page frames it and looks inside.
INSPECTOR = """<iframe src="study/report.html" width="900" height="600"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, all = (selector) => [...page.querySelectorAll(selector)];
  document.querySelector("pre").textContent = JSON.stringify({
    title: page.title,
    text: page.body.innerText,
    scripts: all("script").length,
    fetched: frames[0].performance.getEntriesByType("resource").length,
    plots: all("figure svg").map((svg) => svg.getBoundingClientRect().height),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  });
};
</script>"""


def publish_page(builder):
    write_outputs(study := builder.build(), [], quiet=True)
    return (study.directory / "report.html").read_text(encoding="utf-8")


def add_trials(builder):
    curves = {"train_loss": [3.0, 0.2, 0.01, float("nan")]}
    by_top_k = {"end_to_end_accuracy": [0.9, 0.95, 0.96], "batch_us_per_sample": [10, 18]}
    builder.add_suite(NAMES[0], names=NAMES).add_gate(NAMES[1], 0.9, by_top_k=by_top_k)
    for step in range(6):
        setting = {"train.lr": 10.0**-step, "gate.kind": NAMES[step % 3]}
        builder.add_gate("mlp", 0.7 + step / 100, setting=setting, curves=curves)
    return builder.add_failure("broken", error=NAMES[2])


def list_captions(page):
    return [unescape(title) for title in re.findall(r"caption><b>(.*?)\.</b>", page)]


def test_the_page_has_every_part_in_order_and_fetches_nothing(builder):
    page = publish_page(add_trials(builder))
    assert page.index('class="headline"') < page.index("<table")
    assert list_captions(page) == [
        "Leaderboard",
        "Test scores",
        "Score against cost",
        "End to end",
        "Experts run",
        "Accuracy against experts run",
        "Confusion matrices",
        "Training curves",
        "The effect of settings",
        "Recall by expert",
        "Load by expert",
        "Settings of mlp",
        "Misroutes",
    ]
    assert all(
        target.startswith(("data:", "#", "misroutes.html"))
        for target in re.findall(r'(?:src|href)="(.*?)"', page)
    )
    assert not re.search(r"<script|url\((?!#)|@import|\bnan\b", page)
    for svg in re.findall(r"<svg.*?</svg>", page, re.S):
        assert len(ElementTree.fromstring(svg))


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_in_chromium_everything_is_drawn_and_names_stay_text(builder, tmp_path):
    publish_page(add_trials(builder))
    (inspector := tmp_path / "inspector.html").write_text(INSPECTOR)
    flags = [*CHROMIUM_FLAGS, f"--user-data-dir={tmp_path / 'profile'}", "--allow-file-access-from-files"]
    browser = subprocess.run(
        ["chromium", *flags, "--dump-dom", inspector.as_uri()], capture_output=True, text=True, timeout=120
    )
    match = re.search("<pre>(.+?)</pre>", browser.stdout, re.S)
    assert match, browser.stderr
    observed = json.loads(unescape(match[1]))
    assert observed["title"] == "study: gatelab's verdict"
    assert all(name in observed["text"] for name in NAMES)
    assert (observed["scripts"], observed["fetched"], observed["overflow"]) == (0, 0, 0)
    assert len(observed["plots"]) == 6
    assert min(observed["plots"]) > 80


def test_a_page_of_a_thousand_experts_lists_those_with_the_lowest_recall(builder):
    builder.add_suite(counts=[4] * 1000)
    page = publish_page(builder.add_gate("a", np.where(builder.owner == 777, 888, builder.owner), seeds=[0]))
    assert re.search(r'expert_777</td><td class="number">4</td><td class="number">0.0</td>', page)
    assert "The 30 of 1,000 experts with the lowest recall" in page
    assert len(page) < 150_000


def test_the_page_is_drawn_again_only_after_a_change(builder, monkeypatch):
    page = publish_page(builder.add_suite().add_gate("a", 0.9))
    drawn_kinds = []
    monkeypatch.setattr(FigureKind, "create_figure", lambda kind, *_: drawn_kinds.append(kind))
    assert (publish_page(builder), drawn_kinds) == (page, [])
    assert "b wins." in publish_page(builder.add_gate("b", 0.99))
    assert drawn_kinds


def test_samples_are_only_in_the_misroutes_file(builder):
    page = publish_page(builder.add_suite().add_gate("a", 0.9))
    assert 'href="misroutes.html"' in page
    files = [path for path in builder.study.directory.iterdir() if path.is_file()]
    for preview in ("a sentence", "image/png"):
        assert [path.name for path in files if preview in path.read_text("utf-8")] == ["misroutes.html"]
    misroutes = (builder.study.directory / "misroutes.html").read_text("utf-8")
    assert "&lt;script&gt;a sentence" in misroutes
