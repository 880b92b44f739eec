"""Run the shell and Python blocks of each documentation page, in order, in a temporary directory.

The first line of a block changes how it is treated:

- `# NAME.EXT` saves the block as that file.
- `# Requires a download.` (or another of `REQUIREMENTS`) marks a block that cannot run in a test. Its gatelab
  commands are parsed, and its Python code is compiled.
"""

import json
import re
import shlex
import shutil
import subprocess
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import pandas as pd
import pytest
import typer

from gatelab.cli.app import app
from gatelab.datamodules.datasets.package_data import read_packaged_csv
from gatelab.studies.key_index import reject_unknown_keys
from gatelab.studies.methods.base import Method
from gatelab.studies.overrides import merge_overrides
from tests.helpers import run_cli
from tests.reports.wandb.conftest import server  # noqa: F401 (autouse: W&B clients connect to loopback)

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIALS = {name: ROOT / "docs" / "tutorials" / f"{name}.md" for name in ("own-data", "own-gate", "budget")}
SHELL_LANGUAGES = ("bash", "sh", "shell", "console")
REQUIREMENTS = ("a download", "a GPU", "a cluster", "a W&B account", "a clone", "a long run")
CODE_BLOCK = re.compile(r"^( *)```(\w*)[^\n]*\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
DOCUMENTED_ADDRESS = re.compile(r"(http://)?(localhost|127\.0\.0\.1):8000")
TIMEOUT_SECONDS = 120


def read_blocks(page):
    """Return the language and the unindented code of each fenced block."""
    return [
        (language, re.sub(rf"(?m)^{indent}", "", code))
        for indent, language, code in CODE_BLOCK.findall(page.read_text())
    ]


def split_commands(language, code):
    """Yield the environment variables and the arguments of each command in a shell block."""
    lines = code.replace("\\\n", " ").splitlines()
    if language == "console":  # lines without a prompt are output
        lines = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
    for arguments in filter(None, (shlex.split(line, comments=True) for line in lines)):
        variables = []
        while len(arguments) > 1 and re.match(r"[A-Z_]+=", arguments[0]):
            variables.append(arguments.pop(0).split("=", 1))
        yield dict(variables), arguments


def parse_command(program, *arguments):
    """Check a command's options and keys, or its make targets, without running it."""
    if program == "make":
        assert set(arguments) <= set(re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text()))
    elif program == "gatelab":
        name, *options = arguments
        context = typer.main.get_command(app).commands[name].make_context(name, options)
        if name in ("compare", "sweep", "run", "growth"):
            reject_unknown_keys(merge_overrides(context.params["overrides"] or ()))


class PageRunner:
    """Runs gatelab commands in this process, and curl against the server that the page has started.

    Attributes:
        responses: The JSON body of each curl response.
    """

    def __init__(self, monkeypatch, exit_stack):
        self.monkeypatch, self.exit_stack = monkeypatch, exit_stack
        self.server_url, self.responses = None, []

    def run_page(self, page):
        if re.search(
            r"import onnxruntime|gatelab onnx|--onnx", "".join(code for _, code in read_blocks(page))
        ):
            pytest.importorskip("onnxruntime", reason="onnxruntime has no build for this Python version")
        for language, code in read_blocks(page):
            is_runnable = not code.startswith(tuple(f"# Requires {each}" for each in REQUIREMENTS))
            if file_name := re.match(r"# (\w+\.\w+)\n", code):
                Path(file_name[1]).write_text(code)
            elif language == "python":
                compiled = compile(code, page, "exec")
                if is_runnable:
                    exec(compiled, {"__name__": "__main__"})
            elif language in SHELL_LANGUAGES:
                for variables, arguments in split_commands(language, code):
                    if is_runnable:
                        self.run_command(variables, *arguments)
                    else:
                        parse_command(*arguments)

    def run_command(self, variables, program, *arguments):
        line = shlex.join([program, *arguments])
        assert program in ("gatelab", "curl"), f"Cannot run {line!r}. Start its block with '# Requires ...'."
        with self.monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            if program == "curl":
                self.send_request(arguments)
            elif arguments[0] == "serve":
                self.start_server(arguments)
            else:
                assert run_cli(*arguments) == 0, line

    def start_server(self, arguments):
        """Run `gatelab serve` in a thread, on a free loopback port, until the test ends."""
        listener = pytest.importorskip("gatelab.routing.server.listener")
        open_server, opened = listener.open_server, Future()

        @contextmanager
        def open_on_free_port(router, host, port, token):
            with open_server(router, "127.0.0.1", 0, token) as result:
                opened.set_result(result)
                yield result

        with self.monkeypatch.context() as patch:
            patch.setattr(listener, "open_server", open_on_free_port)
            self.exit_stack.enter_context(ThreadPoolExecutor(1)).submit(run_cli, *arguments)
            http_server, _, self.server_url = opened.result(TIMEOUT_SECONDS)
        self.exit_stack.callback(setattr, http_server, "should_exit", True)

    def send_request(self, arguments):
        if not shutil.which("curl"):
            pytest.skip("curl is not installed")
        assert self.server_url, "curl needs a preceding `gatelab serve`."
        assert any(map(DOCUMENTED_ADDRESS.match, arguments)), f"{arguments} must address localhost:8000."
        arguments = [DOCUMENTED_ADDRESS.sub(self.server_url, argument) for argument in arguments]
        result = subprocess.run(
            ["curl", "--fail-with-body", *arguments], capture_output=True, text=True, timeout=TIMEOUT_SECONDS
        )
        assert result.returncode == 0, result.stdout + result.stderr
        self.responses.append(json.loads(result.stdout))


@cache
def read_csv_subset(package, file):
    """Return about 400 evenly spaced samples of a bundled dataset."""
    pixels, labels = read_packaged_csv(package, file)
    step = len(labels) // 400
    return pixels[::step], labels[::step]


@pytest.fixture
def runner(tmp_path, monkeypatch):
    """A runner whose commands are unchanged, but default to one seed, one process and smaller datasets."""
    defaults = Method.get_defaults({}) | {"seed": 0}
    for name, value in {
        "datamodules.datasets.mnist_5k.read_packaged_csv": read_csv_subset,
        "datamodules.datasets.digits.read_packaged_csv": read_csv_subset,
        "datamodules.datasets.digit_models.TRAINING_COUNT": 250,
        "datamodules.datasets.clusters.SAMPLES_PER_CLUSTER": 100,
        "studies.methods.base.Method.get_defaults": classmethod(lambda cls, overrides: dict(defaults)),
        "studies.launchers.compute_default_job_count": lambda threads, trains: 1,
    }.items():
        monkeypatch.setattr(f"gatelab.{name}", value)
    monkeypatch.setattr("pooch.HTTPDownloader", lambda **_: pytest.fail("An unmarked block downloads data."))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    with ExitStack() as exit_stack:
        yield PageRunner(monkeypatch, exit_stack)


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize(
    "page", [page for page in PAGES if read_blocks(page) and page not in TUTORIALS.values()], ids=get_page_id
)
def test_code_blocks_run(page, runner):
    runner.run_page(page)


def test_own_data_tutorial_serves_the_offline_routes_and_rejects_noise(runner):
    runner.run_page(TUTORIALS["own-data"])
    routes = pd.read_csv("routes.csv", index_col="sample")
    assert routes["expert"].tolist()[:3] == ["low", "middle", "high"]
    assert routes.index[routes["rejected"]].tolist() == ["noise.png"]
    digit, noise = runner.responses[-1]["routes"]
    assert (digit["expert"], digit["answer"], digit["rejected"]) == ("middle", "middle/4", False)
    assert noise["rejected"]


def test_own_gate_tutorial_publishes_each_trial_and_one_report(runner, server):  # noqa: F811
    runner.run_page(TUTORIALS["own-gate"])
    results = pd.read_csv("runs/cosine/results.csv")
    assert results["gate"].value_counts().to_dict() == {"CosineGate": 3, "mlp": 3}
    assert [run.state for run in server.list_runs()] == ["finished"] * len(results)
    (report,) = server.reports.values()
    assert "CosineGate" in report["spec"]


def test_budget_tutorial_beats_a_fixed_mixture_near_the_budget(runner, capsys):
    runner.run_page(TUTORIALS["budget"])
    output = capsys.readouterr()
    assert "winner beats a fixed mixture" in " ".join(output.out.split())
    test_cost = re.search(r"On test data: quality .* cost (\S+)", output.err)[1]
    assert float(test_cost) == pytest.approx(0.0055, rel=0.2)
    assert pd.read_csv("routes.csv")["expert"].tolist() == ["small", "medium", "large"]
    assert runner.responses[-1]["routes"][0]["expert"] == "large"


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ("gatelab compare gate=centriod", "gatelab compare gate=centriod"),
        ("# Requires a GPU.\ngatelab compare sed=0", "sed"),
        ("# Requires a GPU.\ngatelab export study router --bugdet 1", "--bugdet"),
        ("# Requires a clone.\nmake dmeo", "dmeo"),
        ("pip install gatelab", "Requires"),
    ],
)
def test_invalid_shell_block_fails(block, message, runner):
    (page := Path("page.md")).write_text(f"```sh\n{block}\n```\n")
    with pytest.raises(Exception, match=message):
        runner.run_page(page)


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_commands_are_in_shell_blocks(page):
    """A command in a text block would never run. Usage lines, which have placeholders, are exempt."""
    for language, code in read_blocks(page):
        if language in ("", "text"):
            assert not re.findall(r"(?m)^gatelab \w+(?!.*\[[A-Z-]).*", code)


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_relative_links_resolve(page):
    prose = re.sub(r"`[^`\n]*`", "", CODE_BLOCK.sub("", page.read_text()))
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", CODE_BLOCK.sub("", target.read_text()))
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]
