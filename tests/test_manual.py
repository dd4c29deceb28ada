"""The README's and the Python page's examples run, and every link in the manual leads somewhere."""

import re
import shlex

import numpy as np
import pytest

import binweights as bw
from support import ROOT, code_blocks, need
from toolchains import INCLUDE, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def clone(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_readmes_commands_run(cli, clone):
    need("PIL")
    script = "".join(code_blocks("README.md", "sh"))
    commands = re.findall(r"(?m)(?:^|&& )binweights (.*)", script)
    printed = {}
    for words in (shlex.split(command, comments=True) for command in commands):
        result = cli(*words)
        assert result.status == 0, result.err
        printed[words[0]] = result.out
    assert printed["run"].splitlines()[1].split()[1] == "2"  # The ring.
    assert (clone / "torch.safetensors").exists()

    (clone / "app.cpp").write_text(*code_blocks("README.md", "cpp"))
    (build,) = re.findall(r"(?m)^(c\+\+ .*) && ./app$", script)
    run(*shlex.split(build.replace("$(binweights --include-dir)", str(INCLUDE))))
    expected = bw.Model("small.bin").run(np.full((1, 16, 16, 1), 48))[0]
    np.testing.assert_allclose(np.float32(run("./app").split()), expected, rtol=1e-4)


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_python_examples_run(clone, page):
    scope = {}
    exec("".join(code_blocks(page, "python")), scope)
    assert scope["kernel"].shape == (3, 3, 1, 8)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    text = re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"))
    for path, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if heading:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert heading in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
