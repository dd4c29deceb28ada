"""`binweights records pack`, on folders as people really have them."""

import os

import numpy as np
import pytest

from binweights import records
from binweights.records.packing import pack
from support import assert_same, need, random_array

Image = need("PIL.Image")


@pytest.fixture
def folder(tmp_path):
    for name in ("cat", "dog/puppies"):
        (tmp_path / "images" / name).mkdir(parents=True)
    return tmp_path / "images"


def packed(path, shape):
    (batch,) = records.batches(path, {"img_raw": ("uint8", shape), "label": ("int64", ())})
    return batch


def test_images_are_stored_as_a_viewer_shows_them(cli, rng, folder):
    rgb = random_array(rng, (4, 6, 3), "uint8")
    grey = rgb[..., 0]
    alpha = np.where(grey < 128, 0, 255).astype("u1")
    turned = Image.Exif()
    turned[0x0112] = 6  # Shown after a quarter turn clockwise.
    Image.fromarray(grey).save(folder / "cat/2.png")
    Image.fromarray(np.dstack([rgb, alpha])).save(folder / "cat/10.PNG")
    Image.fromarray(np.rot90(rgb)).save(folder / "dog/a.png", exif=turned)
    Image.fromarray(grey.astype("u2") * 257).save(folder / "dog/puppies/no suffix", "PNG")
    for stray in ("readme.txt", "cat/Thumbs.db", "cat/._2.png", ".DS_Store"):
        (folder / stray).write_bytes(b"stray")
    out = folder.parent / "train.tfrecords"
    result = cli("records", "pack", folder, out, "--size", "6x4")
    assert result.status == 0
    assert "4 images" in result.out
    assert "2 stray files" in result.out
    assert (folder.parent / "train.classes.txt").read_text() == "cat\ndog\n"
    greys = np.dstack([grey] * 3)
    images = np.stack([greys, np.where(alpha[..., None], rgb, 255), rgb, greys])
    assert_same(packed(out, (4, 6, 3)), {"img_raw": images, "label": np.int64([0, 0, 1, 1])})


def test_images_are_resized(cli, folder):
    Image.new("CMYK", (50, 31), (0, 0, 0, 155)).save(folder / "dog/a.jpg")
    out = folder.parent / "a.tfrecords"
    assert cli("records", "pack", folder, out, "--size", "8", "--grey", "-q").out == ""
    assert_same(packed(out, (8, 8, 1)), {"img_raw": np.full((1, 8, 8, 1), 100, "u1"), "label": [1]})


@pytest.mark.parametrize("keep", [0, 300])
def test_a_damaged_image_is_named_and_nothing_is_written(cli, rng, folder, keep):
    image = folder / "cat/a.png"
    Image.fromarray(random_array(rng, (40, 40, 3), "uint8")).save(image)
    image.write_bytes(image.read_bytes()[:keep])
    result = cli("records", "pack", folder, folder.parent / "a.tfrecords")
    assert (result.status, list(folder.parent.iterdir())) == (2, [folder])
    assert "cat/a.png" in result.err


def test_a_folder_without_classes_says_how_to_lay_it_out(cli, folder):
    Image.new("RGB", (4, 4)).save(folder / "cat/a.png")
    assert "named after the class" in cli("records", "pack", folder / "cat", folder / "o").err
    assert "no such file" in cli("records", "pack", folder / "absent", folder / "o").err


def test_linked_folders_count_once_and_pipes_and_broken_links_are_strays(folder, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    Image.new("RGB", (2, 2)).save(tmp_path / "elsewhere/a.png")
    (folder / "dog/more").symlink_to(tmp_path / "elsewhere")
    (folder / "dog/loop").symlink_to(folder / "dog")
    (folder / "cat/up").symlink_to(folder)
    (folder / "cat/notes").symlink_to("gone")
    os.mkfifo(folder / "cat/pipe")
    done = pack(folder, tmp_path / "t.tfrecords", (2, 2))
    assert packed(tmp_path / "t.tfrecords", (2, 2, 3))["label"].tolist() == [1]
    assert [os.path.basename(path) for path in done.ignored] == ["notes", "pipe"]
