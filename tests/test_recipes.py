"""Recipes, maps, --like, --dry-run and --depfile."""

import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

import binweights as bw
from binweights import _core, recipe
from support import (
    ROOT,
    assert_same,
    code_blocks,
    manifest_of,
    missing,
    random_array,
    read_by_manifest,
    write_h5,
)

SHAPES = {
    "conv1/kernel": (3, 3, 2, 32),
    "conv1/bias": (32,),
    "fc1/kernel": (32, 32),
    "fc1/bias": (32,),
    "fc2/kernel": (32, 5),
}
RECIPE = """\
dtype = "float16"
exclude = ["fc2/*"]
metadata = { author = "Zoë" }

[[rules]]
match = "conv*/kernel"
transpose = [3, 2, 0, 1]
reshape = [32, -1]
rename = "features.*.weight"

[[rules]]
match = ["*/bias"]
skip = true

[[rules]]
match = "fc1/bias"
skip = false
dtype = "float64"
"""


@pytest.fixture
def weights(rng):
    return {name: random_array(rng, shape) for name, shape in SHAPES.items()}


@pytest.fixture
def src(tmp_path, weights):
    return write_h5(tmp_path / "model.h5", weights)


def dtypes_of(report):
    return {tensor.name: tensor.dtype for tensor in report.tensors}


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_recipe_applies_its_options_and_rules(src, weights, out, cli, encoding, newline):
    path = out.with_name("recipe.toml")
    path.write_text(RECIPE, encoding, newline=newline)
    assert cli("convert", src, out, "--recipe", path).status == 0
    kernel = weights["conv1/kernel"].transpose(3, 2, 0, 1).reshape(32, 18)
    expected = {
        "features.1.weight": kernel.astype("float16"),
        "fc1/kernel": weights["fc1/kernel"].astype("float16"),
        "fc1/bias": weights["fc1/bias"].astype("float64"),
    }
    assert_same(read_by_manifest(out), expected)
    assert manifest_of(out)["metadata"] == {"author": "Zoë"}
    assert len(manifest_of(out)["skipped"]) == 2


def test_a_dict_is_the_same_recipe_and_options_override_it(src, out):
    import tomllib

    path, other = out.with_name("recipe.toml"), out.with_name("other.bin")
    path.write_text(RECIPE, "utf-8")
    bw.convert(src, out, recipe=path)
    bw.convert(src, other, recipe=tomllib.loads(RECIPE), dtype=None)
    assert out.read_bytes() == other.read_bytes()
    report = bw.convert(src, out, recipe=path, dtype="bfloat16", metadata={"run": "7"})
    assert set(dtypes_of(report).values()) == {"bfloat16", "float64"}
    assert manifest_of(out)["metadata"] == {"author": "Zoë", "run": "7"}


def test_reshape_and_transpose_apply_in_the_order_written(weights, out):
    rule = {"match": "fc2/kernel", "reshape": [4, 8, 5], "transpose": [2, 1, 0]}
    bw.save(iter(weights.items()), out, rules=[rule])
    assert_same(read_by_manifest(out)["fc2/kernel"], weights["fc2/kernel"].reshape(4, 8, 5).T)


def test_paths_in_a_recipe_start_from_its_folder(src, out, tmp_path):
    (tmp_path / "build").mkdir()
    (tmp_path / "build/names.json").write_text('{"fc1/bias": "b"}')
    (tmp_path / "build/r.toml").write_text('map = "names.json"\nkeep-training-state = true')
    assert "b" in dtypes_of(bw.convert(src, out, recipe=tmp_path / "build/r.toml"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('dtpye = "float16"', "r.toml: there is no option 'dtpye'. Did you mean 'dtype'"),
        ('[[rule]]\nmatch = "*"', "Did you mean 'rules'"),
        ('[rules]\nmatch = "*"', r"Begin each with \[\[rules\]\]"),
        ('[[rules]]\nmatch = "*"\nquantise = "int8"', "rule 1: .* Did you mean 'quantize'"),
        ('[[rules]]\nmatch = "*"\nlayout = "torch"', "Options go above the first"),
        ('[[rules]]\nmatch = "*"\nrole = "dense"', "rule 1: .*The choices are dense_kernel"),
        ('[[rules]]\nmatch = "*"\nskip = "false"', "skip must be true or false"),
        ('[[rules]]\nmatch = "*"', "at least one of"),
        ("[[rules]]\nskip = true", "needs match"),
        ('[[rules]]\nmatch = "fc3/kernel"\nskip = true', "matches no tensor. Did you mean"),
        ('[[rules]]\nmatch = "fc1/*"\nrename = "*.*"', "more stars"),
        ('[[rules]]\nmatch = "fc1/*"\nrename = "fc"', "'fc' is used twice, for 'fc1/bias' and"),
        ('[[rules]]\nmatch = "fc2/*"\nreshape = [7, -1]', r"\[32, 5\] cannot be reshaped"),
        ('[[rules]]\nmatch = "fc1/*"\ntranspose = [1, 0]', "'fc1/bias' has shape"),
        ('[[rules]]\nmatch = "fc2/*"\nquantize = "int8"\naxis = 2', "has no axis 2"),
        ('[[rules]]\nmatch = "fc2/*"\naxis = 1', "axis .* only .*int8"),
        ('verbatim = "no"', "must be true or false"),
        ('flatten = { "fc1/kernel" = [2, 2, 8] }', "Add --layout"),
        ("", "is empty"),
        ("dtype = float16", "not valid TOML.*line 1"),
        ("x = " + "[" * 5000, "not valid TOML"),
        ("# caf\udce9", "not UTF-8"),
    ],
    ids=lambda value: value[:40].encode(errors="replace").decode(),
)
def test_a_faulty_recipe_is_refused_with_its_cause(src, out, text, message):
    path = out.with_name("r.toml")
    path.write_text(text, errors="surrogateescape")
    with pytest.raises(bw.OptionError, match=message):
        bw.convert(src, out, recipe=path)
    assert not out.exists()


def test_a_model_given_as_the_recipe_is_refused_by_size(src, out, monkeypatch):
    monkeypatch.setattr(recipe, "MAX_FILE_BYTES", 1000)
    with pytest.raises(bw.OptionError, match="limit for TOML is 1,000"):
        bw.convert(src, out, recipe=src)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_map_renames_all_at_once(src, weights, out, cli, encoding):
    names = {"fc1/bias": "conv1/bias", "conv1/bias": "fc1/bias", "fc2/kernel": "größe"}
    path = out.with_name("names.json")
    path.write_text(json.dumps(names, ensure_ascii=False), encoding)
    assert cli("convert", src, out, "--map", path, "--transpose", "fc2/*=1,0").status == 0
    weights["fc2/kernel"] = weights["fc2/kernel"].T
    assert_same(read_by_manifest(out), {names.get(k, k): v for k, v in weights.items()})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"fc1/kernal": "w"}', "'fc1/kernal' is no tensor. Did you mean 'fc1/kernel'"),
        ('{"fc1/kernel": "fc2/kernel"}', "used twice"),
        ('{"fc1/kernel": "a", "fc1/kernel": "b"}', "has two values"),
        ('{"fc1": "head"}', "only if --layout"),
        ('{"fc1/kernel": ""}', "is empty"),
        ('{"fc1/kernel": null}', "must be strings"),
        ('[["fc1/kernel", "w"]]', "one object"),
        ('{"fc1/kernel": "w",}', "not valid JSON.*line 1"),
    ],
)
def test_a_faulty_map_is_refused_with_its_cause(src, out, text, message):
    out.with_name("m.json").write_text(text)
    with pytest.raises(bw.OptionError, match=message):
        bw.convert(src, out, map=out.with_name("m.json"))


def test_a_map_recipe_or_target_is_never_overwritten(src, out):
    path = out.with_name("out.manifest.json")
    path.write_text('{"fc1/bias": "b"}')
    with pytest.raises(bw.OutputError, match="this is an input"):
        bw.convert(src, out, map=path)
    bw.convert(src, out)
    with pytest.raises(bw.OutputError, match="this is an input"):
        bw.convert(src, out, like=out)


def test_like_shows_both_sides_and_fails_on_any_difference(src, weights, out, cli):
    target = write_h5(out.with_name("target.h5"), weights | {"bn.num_batches_tracked": 0})
    result = cli("convert", src, out, "--like", target)
    assert re.search(r"fc2/kernel \[32, 5\] +fc2/kernel \[32, 5\]", result.out)
    out.unlink()
    weights["fc2/kernel"] = weights["fc2/kernel"].T
    weights["fc1.bias"] = weights.pop("fc1/bias")
    result = cli("convert", src, out, "--like", write_h5(target, weights))
    assert (result.status, out.exists()) == (2, False)
    assert re.search(r"name +fc1/bias \[32\] +fc1.bias \[32\]", result.err)
    assert re.search(r"shape +fc2/kernel \[32, 5\] +fc2/kernel \[5, 32\]", result.err)
    bw.convert(src, out, like=weights, map={"fc1/bias": "fc1.bias"}, transpose={"fc2/*": (1, 0)})
    assert_same(read_by_manifest(out), weights)


def test_a_dry_run_shows_every_step_and_moves_no_weights(src, out, cli, monkeypatch):
    for function in ("read", "write"):
        monkeypatch.delattr(_core, function)
    words = ("--dtype", "float16", "--transpose", "fc2/*=1,0", "--depfile", out.with_name("d"))
    result = cli("convert", src, out, "--dry-run", *words)
    steps = r"transpose\(axes=\[1, 0\]\) > cast\(from=float32, to=float16\)"
    assert re.search(rf"fc2/kernel +float16 +\[5, 32\] .*fc2/kernel > {steps}", result.out)
    assert "would write 5 tensors (3.6 kB)" in result.out
    assert os.listdir(out.parent) == [src.name]


def test_rules_choose_what_is_quantised(weights, out):
    rules = [
        {"match": "conv1/*", "quantize": "int8", "axis": -1},
        {"match": "fc1/bias", "quantize": "fixed16"},
    ]
    report = bw.save(weights, out, quantize="q8_0", dtype="float16", rules=rules)
    expected = ["int8", "float16", "q8_0", "int16", "float16"]
    assert dtypes_of(report) == dict(zip(SHAPES, expected, strict=True))
    assert "Stayed float (last axis not a multiple of 32): 'fc2/kernel'." in str(report)
    assert set(report.losses) == {"conv1/kernel", "fc1/kernel", "fc1/bias"}
    assert re.search(r"fc1/kernel +0\.0\d+ +4\d\.\d dB", str(report))
    rules = [{"match": "fc1/kernel", "dtype": "float32"}, {"match": "fc2/*", "quantize": "none"}]
    report = bw.save(weights, out, quantize="fixed8", rules=rules)
    assert list(report.losses) == ["conv1/kernel"]


def test_quantising_nothing_is_an_error(weights, out):
    with pytest.raises(bw.OptionError, match=r"applies to no tensor.*--role"):
        bw.save(weights, out, quantize="int8")
    report = bw.save(weights, out, quantize="int8", role={"fc*/kernel": "dense_kernel"})
    assert list(report.unquantized) == ["conv1/kernel", "conv1/bias", "fc1/bias"]


def test_make_rebuilds_when_any_input_in_the_depfile_changes(weights, tmp_path):
    if not shutil.which("make"):
        missing("make")
    src = write_h5(tmp_path / "my $model #1: a\\ b.h5", weights)
    (tmp_path / "names.json").write_text("{}")
    (tmp_path / "r.toml").write_text('map = "names.json"\nlike = "like.h5"')
    write_h5(tmp_path / "like.h5", weights)
    dst = tmp_path / "out put.bin"
    bw.convert(src, dst, recipe=tmp_path / "r.toml", depfile=tmp_path / "out.d")
    (tmp_path / "Makefile").write_text("include out.d\n%.bin:\n\ttrue\n")

    def is_stale():
        return subprocess.run(["make", "-q", dst], cwd=tmp_path, capture_output=True).returncode

    for name in (src.name, "names.json", "r.toml", "like.h5"):
        assert is_stale() == 0
        os.utime(tmp_path / name, (2**33, 2**33))
        assert is_stale() == 1
        os.utime(tmp_path / name, (1, 1))


def test_a_failed_job_writes_no_depfile(out):
    with pytest.raises(bw.CastError):
        bw.save({"w": np.float32([1e9])}, out, dtype="float16", depfile=out.with_name("out.d"))
    assert os.listdir(out.parent) == []


def test_a_depfile_never_replaces_an_output(weights, out):
    with pytest.raises(bw.OutputError, match="two outputs"):
        bw.save(weights, out, depfile=out.with_suffix(".manifest.json"))


def test_the_manuals_recipe_quantises_a_file_without_roles(weights, out):
    out.with_name("r.toml").write_text(*code_blocks("docs/quantisation.md", "toml"))
    report = bw.save(weights, out, recipe=out.with_name("r.toml"))
    assert list(report.losses) == [name for name in weights if name.endswith("kernel")]
    for name in report.losses:
        largest = np.abs(weights[name]).reshape(-1, weights[name].shape[-1]).max(0)
        np.testing.assert_allclose(bw.load(out)[name].scales.ravel(), largest / 127, rtol=1e-6)


def test_the_recipe_in_the_manual_works(weights, out):
    manual = (ROOT / "docs/recipes.md").read_text("utf-8")
    out.with_name("r.toml").write_text(re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1])
    weights["aux/kernel"] = weights["fc2/kernel"]
    report = bw.save(weights, out, recipe=out.with_name("r.toml"))
    assert dtypes_of(report) == {
        "features.1.weight": "int8",
        "conv1/bias": "float32",
        "fc1/kernel": "float16",
        "fc1/bias": "float32",
        "fc2/kernel": "float16",
    }
