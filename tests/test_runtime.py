"""The runtime's own promises: known pitfalls, damaged graphs, bad input and the command."""

import json
import shutil
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import binweights as bw
from binweights.graph.nodes import OPS, Graph, Node, decode, encode
from running import assert_close, assert_runs_as, save_graph
from small_graphs import FINISH, GRAPHS, IMAGE, WINDOW, expanding, single
from support import ROOT, flip_bit, need

FIXTURE = ROOT / "tests" / "fixtures" / "graph-v1.bin"


def test_a_file_of_the_first_version_passes_its_self_test(instruction_set):
    assert bw.Model(FIXTURE, instruction_set=instruction_set).self_test() < 1e-5


def test_the_graph_survives_decoding():
    names = list(bw.load(FIXTURE))
    graph = bw.Model(FIXTURE).graph(names)
    assert decode(encode(graph, {name: i for i, name in enumerate(names)}), names) == graph
    assert {node.op for node in graph.needed()} == OPS.keys() - {"lrn"}


def test_convolutions_of_any_geometry_match_pytorch(rng, out):
    """Sizes on both sides of every tile, panel and band."""
    torch = need("torch")
    for _ in range(150):
        groups = int(rng.choice([1, 1, 1, 2, 3]))
        depth, filters = (int(n) for n in rng.choice([1, 2, 7, 16, 17, 33, 64, 70, 130], 2))
        size, stride, dilation = (tuple(rng.integers(1, top, 2).tolist()) for top in (5, 4, 3))
        before, after = (tuple(rng.integers(0, 4, 2).tolist()) for _ in range(2))
        op = str(rng.choice(["conv", "conv", "depthwise_conv", "conv_transpose"]))
        window = {"size": size, "stride": stride, "dilation": dilation, **FINISH}
        window |= {"before": before, "after": after}
        if op == "depthwise_conv":
            groups, depth, filters = depth, 1, 1
            size = window["size"] = (3, 3) if rng.random() < 0.6 else size
        else:
            window["groups"] = groups
        shape = (*rng.integers(7, rng.choice([9, 45]), 2).tolist(), groups * depth)
        last = (filters, groups * depth) if op == "conv_transpose" else (depth, groups * filters)
        slots = {"kernel": (*size, *last), "bias": (groups * filters,)}
        graph, tensors = single(op, shape, slots, **window)
        tensors["kernel"] -= 0.5
        x = rng.standard_normal((1, *shape), np.float32)

        functions, planar = torch.nn.functional, torch.tensor(x).permute(0, 3, 1, 2)
        kernel = torch.tensor(tensors["kernel"]).permute(3, 2, 0, 1)
        sides = np.array([before[1], after[1], before[0], after[0]])
        settings = {"stride": stride, "dilation": dilation, "groups": groups}
        if op == "conv_transpose":
            y = functions.conv_transpose2d(planar, kernel, **settings)
            y = functions.pad(y, (-sides).tolist())
        else:
            y = functions.conv2d(functions.pad(planar, sides.tolist()), kernel, **settings)
        expected = y.permute(0, 2, 3, 1).numpy() + tensors["bias"]
        assert_runs_as(save_graph(out, graph, tensors), [x], [expected], 1e-5)


@pytest.mark.parametrize("kernel", ["float32", "float16", "a node"])
def test_a_convolution_feeds_a_depthwise_one_in_bands(kernel, rng, out):
    torch = need("torch")

    def any_window(usual):
        size, stride, dilation = (tuple(rng.integers(1, top, 2).tolist()) for top in (5, 3, 3))
        before, after = (tuple(rng.integers(0, 9, 2).tolist()) for _ in range(2))
        window = {"size": size, "stride": stride, "dilation": dilation}
        return window | {"before": before, "after": after} | (usual if rng.random() < 0.5 else {})

    def convolved(planar, name, window, groups):
        sides = [window[side][axis] for axis in (1, 0) for side in ("before", "after")]
        weights = stored[name].permute((3, 2, 0, 1) if groups == 1 else (2, 3, 0, 1))
        settings = {"stride": window["stride"], "dilation": window["dilation"], "groups": groups}
        return torch.conv2d(torch.nn.functional.pad(planar, sides), weights, **settings)

    for _ in range(30):
        one = any_window({"size": (1, 1), "before": (0, 0), "after": (0, 0)})
        two = any_window({"size": (3, 3)})
        width, channels = int(rng.choice([61, 100, 400])), int(rng.choice([37, 70]))
        shape = (int(rng.integers(120, 130)), width, 2)
        graph, tensors = expanding(shape, channels, one, two)
        if kernel == "a node":  # Whose buffer must outlast every band.
            x, first, last = graph.nodes
            constant = Node("constant", "k", {"kernel": "kernel"}, {})
            first.operands["kernel"], last.operands["input"] = 1, 2
            graph = Graph([x, constant, first, last], [3])
        save_graph(out, graph, tensors, dtype="float16" if kernel == "float16" else None)
        stored = {name: torch.tensor(np.float32(a)) for name, a in bw.load(out).items()}
        x = rng.standard_normal((1, *shape), np.float32)

        planar = convolved(torch.tensor(x).permute(0, 3, 1, 2), "kernel", one, 1)
        planar += stored["bias"][:, None, None]
        middle = planar.permute(0, 2, 3, 1)
        y = convolved(planar, "taps", two, channels).permute(0, 2, 3, 1)
        assert_runs_as(out, [x], [y.numpy()], 1e-5)
        assert_runs_as(out, [x], [middle.numpy(), y.numpy()], 1e-5, ["y", "z"])
        assert bw.Model(out).arena_size() < x.nbytes + y.nbytes + middle.nbytes / 2


@pytest.mark.parametrize("axis", [0, 1, 2, 3])
@pytest.mark.parametrize("shape", [(3, 3, 5), (6, 6, 5)])
def test_int8_scales_may_run_along_any_axis(axis, shape, rng, out, tmp_path):
    window = WINDOW | {"before": (0, 0), "after": (0, 0)}
    graph, tensors = single("conv", shape, {"kernel": (3, 3, 5, 70)}, groups=1, **window, **FINISH)
    tensors["kernel"] *= rng.random(tensors["kernel"].shape, np.float32) ** 8
    rule = {"match": "kernel", "quantize": "int8", "axis": axis}
    save_graph(out, graph, tensors, rules=[rule])
    with bw.open(out) as weights:
        assert weights.info("kernel").dtype == "int8"
        kernel = weights["kernel"]
    x = rng.standard_normal((1, *shape), np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (1, 2))
    assert_runs_as(out, [x], [np.einsum("nyxcij,ijco->nyxo", windows, kernel)], 1e-5)


def test_buffers_are_shared_only_while_they_are_free(rng, out):
    """Random graphs, in which values live for any length of time and several are outputs."""
    for _ in range(40):
        graph, _ = single("softmax", (6,))
        nodes, values = graph.nodes[:1], [x := rng.standard_normal((1, 6), np.float32)]
        for number in range(1, 40):
            a, b = (int(n) for n in rng.integers(max(number - 8, 0), number, 2))
            choice, operands = rng.integers(4), {"input": a}
            if choice == 0:
                op, parameters, y = "reshape", {}, values[a]
            elif choice == 1:
                op, parameters, y = "activation", {"function": "tanh"}, np.tanh(values[a])
            elif choice == 2 and values[a].shape == values[b].shape:
                op, parameters, y = "elementwise", {"operation": "add"}, values[a] + values[b]
                operands["input_1"] = b
            else:
                op, parameters, y = "concatenate", {"axis": 3}, np.hstack([values[a], values[b]])
                operands["input_1"] = b
            nodes.append(Node(op, f"n{number}", operands, parameters))
            values.append(y)
        outputs = [39, *rng.integers(0, 39, 2).tolist()]
        assert_runs_as(
            save_graph(out, Graph(nodes, outputs), {}), [x], [values[i] for i in outputs]
        )


def test_labels_may_have_any_line_ending(out):
    save_graph(out, *GRAPHS["softmax"], metadata={"labels": "cat\r\ndog\r\n"})
    assert bw.Model(out).labels == ["cat", "dog"]


def test_a_chain_needs_room_for_two_layers_only(out):
    graph, tensors = single("dense", (1000, 16), {"kernel": (16, 16)}, **FINISH)
    chain = [Node("dense", f"n{i}", {"input": i, "kernel": "kernel"}, FINISH) for i in range(20)]
    save_graph(out, Graph([graph.nodes[0], *chain], [20]), tensors)
    assert 2 * 64_000 < bw.Model(out).arena_size() < 2 * 64_000 + 2000


# Words of a graph with one output and two nodes.
SECOND = 5 + 32
OPERAND, PARAMETER = SECOND + 3, SECOND + 13


@pytest.mark.parametrize(
    ("name", "word", "value"),
    [
        ("conv", 1, 3),  # More nodes than there are bytes for.
        ("conv", 2, 0),  # No input.
        ("conv", 2, 2),
        ("conv", 3, 0),  # No output.
        ("conv", 4, 2),
        ("conv", 5 + 13, 5),  # The input's rank.
        ("conv", SECOND, len(OPS)),
        ("conv", SECOND, 0),
        ("conv", SECOND + 1, 1 << 20),  # The name.
        ("conv", SECOND + 2, 2),
        ("conv", OPERAND, 1),  # It uses itself.
        ("conv", OPERAND, -1),
        ("conv", OPERAND, 1 << 30),
        ("conv", OPERAND + 4, -1),
        ("conv", OPERAND + 4, 1 << 30 | 6),
        ("conv", OPERAND + 5, 2 << 30 | 1000),
        ("conv", OPERAND + 5, 2 << 30 | OPERAND + 2),  # A constant of 2^32 - 1 values.
        ("conv", OPERAND + 9, -1),  # A mean without a variance.
        ("conv", PARAMETER, 2),  # Not the kernel's height.
        ("conv", PARAMETER + 2, 0),  # A stride.
        ("conv", PARAMETER + 4, -1),
        ("conv", PARAMETER + 6, 1 << 30),
        ("conv", PARAMETER + 11, 0),
        ("pool", PARAMETER + 6, 3),  # A window that holds only padding.
        ("upsample", PARAMETER, 0),
        ("layer_norm", PARAMETER, 5),
        ("lrn", PARAMETER, 0),
        ("activation", PARAMETER, 16),
        ("elementwise", OPERAND + 1, -1),
        ("concatenate", PARAMETER, 4),
        ("rearrange", PARAMETER, 1),
        ("reshape", PARAMETER + 2, -1),
        ("lstm", PARAMETER, 2),
    ],
)
def test_a_damaged_graph_is_refused_before_it_runs(name, word, value, out):
    def edit(words):
        words[word] = value % (1 << 32)

    assert bw.Model(save_graph(out, *GRAPHS[name])).arena_size() > 0
    save_graph(out, *GRAPHS[name], edit)
    with pytest.raises(bw.SourceError, match="graph is damaged"):
        bw.Model(out).arena_size()


def test_a_newer_graph_asks_for_an_upgrade(out):
    save_graph(out, *GRAPHS["pool"], lambda words: words.put(0, 2))
    with pytest.raises(bw.SourceError, match="Upgrade"):
        bw.Model(out)


def test_files_that_cannot_run_say_why(tmp_path):
    path = tmp_path / "model.bin"
    with pytest.raises(bw.SourceError, match="no such file"):
        bw.Model(path)
    for content, cause in ((b"", "cut off"), (b"text" * 50, "not a binweights")):
        path.write_bytes(content)
        with pytest.raises(bw.SourceError, match=cause):
            bw.Model(path)
    shutil.copy(FIXTURE, path)
    flip_bit(path, 70)
    with pytest.raises(bw.SourceError, match="fails its checksum"):
        bw.Model(path)


@pytest.mark.parametrize(
    ("x", "layer", "cause"),
    [
        (np.zeros(IMAGE), None, r"x\[None\]"),
        (np.zeros((1, 2, 3, 5)), None, r"'y' does not fit an input of \[2, 3, 5\]"),
        (np.zeros((1, 0, 5, 2)), None, "does not fit"),
        (np.zeros((1, *IMAGE), complex), None, "real numbers"),
        ("photo.jpg", None, "real numbers"),
        ([[1], [1, 2]], None, "real numbers"),
        ({"z": np.zeros((1, *IMAGE))}, None, "one array for each of 'x'"),
        (np.zeros((1, *IMAGE)), "yy", "Did you mean 'y'"),
        (np.zeros((0, 1 << 20, 1 << 20, 2), np.float32), None, "smaller"),
    ],
)
def test_bad_input_is_explained(x, layer, cause, out):
    with pytest.raises(bw.OptionError, match=cause):
        bw.Model(save_graph(out, *GRAPHS["grouped"])).run(x, layer)


def test_inputs_come_in_any_real_type_order_and_container(rng):
    model = bw.Model(FIXTURE)
    image, tokens = rng.integers(0, 4, (3, 7, 6, 3)), rng.integers(0, 4, (3, 5))
    expected = model.run([image.astype(np.float32), tokens.astype(np.float32)])
    for x in (
        (np.asfortranarray(image, ">f8"), tokens.tolist()),
        {"tokens": tokens.astype(np.uint8), "image": image.astype(np.float16)},
    ):
        assert np.array_equal(model.run(x), expected)
    assert np.array_equal(model.run([image[1:2], tokens[1:2]]), expected[1:2])
    assert model.run([image[:0], tokens[:0]]).shape == (0, 5)
    with pytest.raises(bw.OptionError, match="batch axes differ"):
        model.run([image, tokens[:2]])
    with pytest.raises(bw.OptionError, match="'embedding' was given a token"):
        model.run([image, tokens + 1])


def test_nan_is_not_hidden_by_relu(out):
    graph, tensors = single("dense", (2,), {"kernel": (2, 3)}, clamp=(0.0, 6.0))
    assert np.isnan(bw.Model(save_graph(out, graph, tensors)).run([[np.nan, 1]])).all()


def test_threads_share_a_model_whose_file_is_gone(rng, out):
    model = bw.Model(save_graph(out, *GRAPHS["conv"]))
    inputs = [rng.standard_normal((4, 20 + i % 3, 30, 2)) for i in range(60)]
    expected = [model.run(x) for x in inputs]
    out.unlink()
    with ThreadPoolExecutor(4) as pool:
        assert all(map(np.array_equal, pool.map(model.run, inputs), expected))


def test_inspect_gives_the_operators_and_the_arena(cli):
    size = bw.Model(FIXTURE).arena_size()
    assert f"kArenaSize = {size};" in (ROOT / "tests/cpp/runtime_test.cpp").read_text()
    assert f"Arena: {size:,} bytes" in cli("inspect", FIXTURE).out
    graph = json.loads(cli("inspect", FIXTURE, "--json").out)["graph"]
    assert graph["arena_bytes"] == size
    assert graph["inputs"] == {"image": [7, 6, 3], "tokens": [5]}
    header = (ROOT / "cpp/include/binweights/runtime.hpp").read_text()
    assert all(f"runtime::{name}," in header for name in graph["operators"])


def test_the_format_page_has_every_operator_and_parameter():
    page = (ROOT / "docs" / "graph.md").read_text()
    for number, (op, fields) in enumerate(OPS.items()):
        assert f"| {number} | `{op}` |" in page
        assert all(f"{word} `{name}`" in page for name, (word, _) in fields.items())


@pytest.fixture
def classifier(out):
    """Gives the mean of each colour, less the mean pixel."""
    graph, _ = single("pool", (4, 6, 3), average=1, whole=1)
    metadata = {"labels": "red\ngreen\n\x1b[31mblue", "mean_pixel": "10,20,30"}
    return save_graph(out, graph, {}, metadata=metadata)


def test_run_prints_the_top_classes_of_an_image(classifier, tmp_path, cli):
    need("PIL.Image").new("RGB", (50, 40), (15, 220, 130)).save(photo := tmp_path / "photo.png")
    result = cli("run", classifier, photo, "--top", 2, "-o", tmp_path / "y.npy")
    _, *classes, scaling, saved = result.out.splitlines()
    assert "0 to 255, less the stored mean" in scaling
    assert saved == f"Wrote {tmp_path / 'y.npy'}."
    assert [line.split() for line in classes] == [
        ["200", "1", "green"],
        ["100", "2", "\\x1b[31mblue"],
    ]
    assert np.load(tmp_path / "y.npy").ravel().tolist() == [5, 200, 100]


def test_run_says_why_it_shows_no_labels_or_classes(out, tmp_path, cli):
    graph, _ = single("pool", (4, 6, 3), average=1, whole=1)
    model = save_graph(out, graph, {}, metadata={"labels": "red,green,blue"})
    np.save(x := tmp_path / "x.npy", np.zeros((4, 6, 3)))
    assert "1 label for 3 outputs" in cli("run", model, x).out
    np.save(x, np.full((4, 6, 3), [0, np.nan, 1]))
    assert cli("run", model, x).out.splitlines()[0] == "y [1, 1, 1, 3]: NaN in 1 of 3 values."


def test_run_takes_an_array_as_it_is(classifier, rng, tmp_path, cli):
    for shape in ((4, 6, 3), (12, 4, 6, 3)):
        np.save(tmp_path / "x.npy", x := rng.random(shape))
        assert cli("run", classifier, tmp_path / "x.npy", "-o", tmp_path / "y.npz").status == 0
        expected = x.mean((-3, -2)).reshape(-1, 1, 1, 3)
        assert_close(np.load(tmp_path / "y.npz")["y"], expected, 1e-6)


@pytest.mark.parametrize("layer", ["conv", "embedding", "scores"])
def test_run_draws_any_layer(layer, rng, tmp_path, cli):
    need("matplotlib")
    np.save(image := tmp_path / "image.npy", rng.random((7, 6, 3)))
    np.save(tokens := tmp_path / "tokens.npy", np.arange(5) % 4)
    result = cli("run", FIXTURE, image, tokens, "--layer", layer, "--plot", tmp_path / "maps.png")
    assert result.out.startswith(layer)
    picture = (tmp_path / "maps.png").read_bytes()
    assert picture.startswith(b"\x89PNG")
    assert struct.unpack(">I", picture[16:20]) == (1000,)


def test_run_explains_what_it_cannot_do(classifier, tmp_path, cli):
    np.save(x := tmp_path / "x.npy", np.zeros((4, 6, 3)))
    Path(text := tmp_path / "notes.txt").write_text("not an image")
    np.save(strings := tmp_path / "strings.npy", ["a"])
    np.save(flat := tmp_path / "flat.npy", np.zeros(72))
    for words, cause in (
        ((classifier, strings), "holds no numbers"),
        ((classifier, flat), "flat.npy: the array has the shape [72]"),
        ((classifier, x, "-o", tmp_path / "y.csv"), "End the name in .npy or .npz"),
        ((classifier, text), "not an image"),
        ((classifier, x, x), "one file for each"),
        ((classifier, tmp_path / "absent.png"), "no such file"),
        ((classifier, x, "-o", x), "input"),
        ((classifier, x, "--plot", tmp_path / "maps.txt"), "--plot"),
        ((FIXTURE, x, text), "not an image"),
    ):
        result = cli("run", *words)
        assert (result.status, result.out) == (2, "")
        assert cause in result.err
