"""Examples that no topic's own tests take up run, and every link in the manual leads somewhere."""

import re
import shlex
import shutil

import numpy as np
import pytest

import binweights as bw
from keras_models import randomize
from support import ROOT, code_blocks, follow, need, random_array, write_checkpoint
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


def test_the_commands_for_quantising_and_recipes(cli, clone):
    shutil.copy("examples/shapes.h5", "model.h5")
    follow(cli, "docs/quantisation.md")
    assert bw.load("model.bin")["fc1/kernel"].scheme == "int8"
    (clone / "recipe.toml").write_text('dtype = "float16"')
    follow(cli, "docs/recipes.md")
    assert bw.load("model.bin")["fc1/kernel"].dtype == "float16"


def test_the_commands_for_running_a_model(cli, clone, rng):
    keras, _ = need("keras"), need("matplotlib")
    need("PIL.Image").fromarray(random_array(rng, (20, 30, 3), "uint8")).save("photo.jpg")
    layers = [keras.layers.Conv2D(4, 3, name="relu3_1"), keras.layers.GlobalMaxPooling2D()]
    model = keras.Sequential([keras.Input((8, 8, 3)), *layers])
    randomize(model, rng)
    model.save("model.h5")
    bw.convert("model.h5", "vgg19.bin")
    follow(cli, "docs/runtime.md")
    assert bw.Model("model.bin").self_test() < 1e-4
    assert np.load("maps.npy").shape == (1, 6, 6, 4)
    assert (clone / "maps.png").exists()


def test_the_commands_for_records(cli, clone):
    need("PIL")
    for label in "abcd":
        (clone / "images" / label).mkdir(parents=True)
        shutil.copy("examples/ring.png", clone / "images" / label)
    keras = need("keras")
    layers = [keras.layers.GlobalMaxPooling2D(), keras.layers.Dense(4)]
    bw.convert(keras.Sequential([keras.Input((224, 224, 3)), *layers]), "model.bin")
    assert "Accuracy: 25.00%" in follow(cli, "docs/records.md")[-1]  # One of the labels is right.


def test_the_examples_of_layouts(cli, clone, rng):
    keras, torch = need("keras"), need("torch")
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, name="fc")])
    randomize(model, rng)
    model.save("model.keras")
    shapes = {"conv1/kernel": (5, 5, 6, 16), "fc1/kernel": (400, 120)}
    (clone / "checkpoints").mkdir()
    write_checkpoint("checkpoints/lenet", {n: random_array(rng, s) for n, s in shapes.items()})
    follow(cli, "docs/layouts.md")
    with bw.open("lenet.ckpt") as weights:
        assert weights["fc1.weight"].shape == (120, 400)
    net = torch.nn.ModuleDict({"fc": torch.nn.Linear(3, 2)})
    need("safetensors.torch")
    exec(
        *code_blocks("docs/layouts.md", "python"), {"net": net, "safetensors": need("safetensors")}
    )
    x = random_array(rng, (1, 3))
    np.testing.assert_allclose(net["fc"](torch.tensor(x)).detach(), model(x), atol=1e-5)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    text = re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"))
    for path, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if heading:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert heading in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
