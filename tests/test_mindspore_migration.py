"""docs/mindspore.md, followed command by command."""

import re
import runpy
import shlex
import shutil

from support import ROOT, need

PAGE = (ROOT / "docs" / "mindspore.md").read_text(encoding="utf-8")


def test_lenet_gives_the_same_scores_and_only_with_the_flatten(tmp_path, monkeypatch, cli, capsys):
    need("tensorflow")
    mindspore = need("mindspore")
    monkeypatch.chdir(shutil.copytree(ROOT / "examples" / "mindspore_lenet", tmp_path / "lenet"))
    monkeypatch.syspath_prepend(tmp_path / "lenet")

    def run(command):
        program, *words = shlex.split(command)
        if program == "binweights":
            ran = cli(*words)
            return ran.status, ran.out + ran.err
        monkeypatch.setattr("sys.argv", words)
        status = 0
        try:
            runpy.run_path(words[0], run_name="__main__")
        except SystemExit as end:
            status = end.code
        return status, capsys.readouterr().out

    def error_in(printed):
        return float(re.search(r"mean relative error: (\S+)", printed)[1])

    commands = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL))
    *_, convert, compare = commands = commands.replace("\\\n", "").splitlines()
    mode = mindspore.get_context("mode")
    try:
        for command in commands:
            status, printed = run(command)
            assert status == 0, printed
        assert error_in(printed) < 1e-5

        status, printed = run(re.sub(r"--flatten \S+", "", convert))
        assert (status, "--flatten" in printed) == (2, True)
        assert run(convert.replace("5,5,16", "none"))[0] == 0
        status, printed = run(compare)
        assert status == 1
        assert error_in(printed) > 0.1
    finally:
        mindspore.set_context(mode=mode)
