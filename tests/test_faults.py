"""Whatever goes wrong during a conversion, each file is the old one or the new one."""

import errno
import itertools
import os
import resource
import shutil
import signal
import sys
import tempfile
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pytest

import binweights as bw
from consumers import DST, contents, read_tensorflow
from support import assert_same, need, random_array, write_h5

# The calls between which the state of a folder can change.
CALLS = ("open", "pwrite", "fsync", "link", "replace", "unlink", "mkdir", "close")
each_target = pytest.mark.parametrize("to", DST)
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


class Scene:
    """A folder with an old conversion in it, and the files that a new one must give."""

    def __init__(self, home, to, rng, size=300):
        self.to = to
        self.folder = home / "out"
        self.dst = self.folder / DST[to]
        # The same size in all, so that no length gives a mixed set away.
        self.before = {"a": random_array(rng, (size, 2)), "b": random_array(rng, (size,))}
        self.after = {"a": random_array(rng, (size,)), "b": random_array(rng, (2, size))}
        self.folder.mkdir()
        self.convert()
        self.new = contents(self.folder)
        self.reset()
        self.old = contents(self.folder)

    def convert(self, src=None, **options):
        return bw.convert(self.after if src is None else src, self.dst, to=self.to, **options)

    def reset(self):
        self.convert(self.before)

    def state(self):
        """Old, new or mixed. Fails if a file is neither, or if a mixed set passes as valid."""
        found = {n: data for n, data in contents(self.folder).items() if not is_hidden(n)}
        if found in (self.old, self.new):
            return "old" if found == self.old else "new"
        assert all(data in (self.old[name], self.new[name]) for name, data in found.items())
        if self.to == "bin":
            assert not bw.verify(self.dst)
        elif self.to == "tensorflow":
            with pytest.raises(need("tensorflow").errors.OpError, match="Checksum does not match"):
                read_tensorflow(self.dst)
            with pytest.raises(bw.SourceError, match="checksum"):
                bw.convert(self.dst, self.folder.with_name("copy.bin"))
        else:
            assert list(found) == ["dump/tensor.bin"]
        return "mixed"

    def litter(self):
        return [path for path in self.folder.rglob("*") if is_hidden(path)]


def is_hidden(path):
    return Path(path).name.startswith(".")


@pytest.fixture
def scene(tmp_path, to, rng):
    return Scene(tmp_path, to, rng)


@pytest.fixture(params=["unnamed", "named"])
def temporaries(request, monkeypatch):
    """NFS, FAT and macOS have no files without a name."""
    if request.param == "named":
        monkeypatch.setattr(os, "O_TMPFILE", os.O_DIRECTORY, raising=False)  # Opening then fails.
    return request.param


def start(function):
    """Run a function in a forked process, whose status is 0 if it returns."""
    pid = os.fork()
    if pid == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)  # A deadlock must fail, and not hang.
            function()
            os._exit(0)
        except BaseException:
            traceback.print_exc(file=sys.__stderr__)
        finally:
            os._exit(1)
    return pid


def status_of(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def strike(patch, number, fault, calls=CALLS):
    """Call `fault` ahead of the call with this number. The result says whether that came about."""
    counter, struck = itertools.count(), []

    def watched(call):
        def run(*arguments, **keywords):
            if next(counter) == number:
                struck.append(True)
                fault()
            return call(*arguments, **keywords)

        return run

    for name in calls:
        patch.setattr(os, name, watched(getattr(os, name)))
    return struck


def die():
    os.kill(os.getpid(), signal.SIGKILL)


@each_target
def test_a_kill_at_each_step(scene, temporaries, monkeypatch):
    seen = set()
    for step in itertools.count():
        status = status_of(start(lambda n=step: (strike(monkeypatch, n, die), scene.convert())))
        seen.add(scene.state())
        if status == 0:
            break
        assert status == -signal.SIGKILL
        scene.reset()
        assert scene.litter() == []
    assert seen == ({"old", "new", "mixed"} if len(scene.new) > 1 else {"old", "new"})


@each_target
def test_kills_at_random_moments_leave_no_pile(tmp_path, to, rng, temporaries):
    scene = Scene(tmp_path, to, rng, size=400_000)

    def convert_for_ever():
        while True:
            scene.convert()
            scene.reset()

    for delay in rng.uniform(0, 0.06, 5):
        pid = start(convert_for_ever)
        time.sleep(delay)
        os.kill(pid, signal.SIGKILL)
        assert status_of(pid) == -signal.SIGKILL
        scene.state()
        assert len(scene.litter()) <= len(scene.new)
    scene.convert()
    assert contents(scene.folder) == scene.new


@each_target
def test_a_full_disk(tmp_path, to, rng, temporaries):
    scene = Scene(tmp_path, to, rng, size=400_000)
    largest = max(map(len, scene.new.values()))

    def convert_without_room():
        for room in (0, 50, largest // 2, largest - 1):
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, largest))
            with pytest.raises(bw.OutputError, match=f"{DST[to]}.*too large"):
                scene.convert()
            with pytest.raises(bw.OutputError, match=r"too large|Set TMPDIR"):
                scene.convert(iter(scene.after.items()))
            assert contents(scene.folder) == scene.old

    assert status_of(start(convert_without_room)) == 0


@each_target
def test_a_disk_that_fails_at_each_step(scene, temporaries, monkeypatch):
    def fail():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    for step in itertools.count():
        with monkeypatch.context() as patch:
            struck = strike(patch, step, fail, ("open", "pwrite", "fsync", "link"))
            try:
                scene.convert()
                expected = scene.new  # The call was one that the job can do without.
            except bw.OutputError:
                expected = scene.old
        assert contents(scene.folder) == expected
        if not struck:
            break
        scene.reset()
    assert step > 4


@each_target
def test_ctrl_c_at_each_step_never_leaves_a_mixed_set(scene, temporaries, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    for step in itertools.count():
        with monkeypatch.context() as patch:
            struck = strike(patch, step, interrupt, CALLS[:-1])
            try:
                scene.convert()
                assert not struck
                break
            except KeyboardInterrupt:
                pass
        assert contents(scene.folder) in (scene.old, scene.new)
        scene.reset()
    assert step > 4


@each_target
def test_ctrl_c_stops_a_long_conversion_within_a_second(scene):
    endless = {"w": np.broadcast_to(np.ones(1 << 16, np.float32), (1 << 15, 1 << 16))}

    def seconds_to_stop():
        sent = []

        def press(done, total):
            if done and not sent:
                assert done < total
                sent.append(time.monotonic())
                threading.Thread(target=os.kill, args=(os.getpid(), signal.SIGINT)).start()

        with pytest.raises(KeyboardInterrupt):
            scene.convert(endless, progress=press)
        return time.monotonic() - sent[0]

    def interrupt():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        assert any(seconds_to_stop() < 1 for _ in range(3))  # Once may be a busy machine's fault.

    assert status_of(start(interrupt)) == 0
    assert contents(scene.folder) == scene.old


@each_target
@pytest.mark.parametrize("what", ["folder", "file"])
def test_a_read_only_destination(to, rng, what):
    with tempfile.TemporaryDirectory() as home:  # Others cannot reach tmp_path.
        scene = Scene(Path(home), to, rng)
        for path in [Path(home), *Path(home).rglob("*")]:
            path.chmod(0o555 if path.is_dir() == (what == "folder") else 0o777)

        def convert_as_a_user():
            if os.getuid() == 0:
                os.setuid(65534)
            with pytest.raises(bw.OutputError, match=r"read-only|Permission denied"):
                scene.convert()

        assert status_of(start(convert_as_a_user)) == 0
        assert contents(scene.folder) == scene.old


@each_target
@pytest.mark.parametrize("moment", ["before it is read", "after it is read"])
def test_a_source_shortened_during_the_run(scene, tmp_path, monkeypatch, moment):
    src = write_h5(tmp_path / "in.h5", scene.after)
    write = bw.engine.Engine.write

    def write_and_cut(*arguments, **keywords):
        if moment == "before it is read":
            os.truncate(src, 2100)
        crcs = write(*arguments, **keywords)
        os.truncate(src, 2100)
        return crcs

    monkeypatch.setattr(bw.engine.Engine, "write", write_and_cut)
    with pytest.raises(bw.SourceError, match=r"in\.h5: the file changed"):
        scene.convert(src)
    assert contents(scene.folder) == scene.old


@each_target
def test_two_conversions_onto_one_path(scene, temporaries, monkeypatch):
    """One is held up at each of its steps in turn, while the other runs as far as it can."""
    main = threading.current_thread()
    with ThreadPoolExecutor(1) as pool:
        for step in itertools.count():
            rivals = []

            def overtake(rivals=rivals):
                assert threading.current_thread() is main
                rivals.append(pool.submit(scene.reset))
                wait(rivals, timeout=0.03)

            with monkeypatch.context() as patch:
                strike(patch, step, overtake, ("fsync", "link", "replace", "unlink"))
                scene.convert()
            if not rivals:
                break
            rivals[0].result()
            assert contents(scene.folder) in (scene.old, scene.new)
            scene.reset()
    assert step > 2


@each_target
def test_many_processes_onto_one_path(scene, temporaries):
    def convert_often(tensors):
        return start(lambda: [scene.convert(tensors) for _ in range(5)])

    children = [convert_often(tensors) for tensors in (scene.before, scene.after) * 2]
    assert list(map(status_of, children)) == [0] * 4
    assert contents(scene.folder) in (scene.old, scene.new)


@each_target
@pytest.mark.parametrize("alias", [os.rename, os.symlink, os.link])
def test_an_input_is_never_overwritten(scene, tmp_path, alias):
    for name in scene.new:
        src, path = tmp_path / "in.bin", scene.folder / name
        bw.save(scene.after, src)
        path.unlink()
        alias(src, path)
        before = contents(scene.folder)
        with pytest.raises(bw.OutputError, match="this is an input"):
            scene.convert(src if src.exists() else path)
        assert contents(scene.folder) == before
        path.unlink()
        scene.reset()


@pytest.mark.parametrize("to", ["bin", "safetensors", "gguf", "mindspore", "tensorflow"])
def test_a_conversion_in_place_is_refused(scene):
    with pytest.raises(bw.OutputError, match="this is an input"):
        scene.convert(scene.dst, dtype="float16")
    assert contents(scene.folder) == scene.old


@pytest.mark.parametrize("to", ["bin"])
def test_loaded_arrays_survive_the_replacement_of_their_file(scene):
    loaded = bw.load(scene.dst)
    scene.convert(loaded, dtype="float16")
    scene.convert()
    shutil.rmtree(scene.folder)
    assert_same(loaded, scene.before)


@pytest.mark.parametrize("to", ["raw"])
def test_a_raw_list_that_stays_the_same_is_never_missing(scene, monkeypatch):
    def look():
        assert (scene.dst / "tensor_info.txt").exists()

    struck = strike(monkeypatch, 1, look, ("replace",))
    scene.convert({name: -values for name, values in scene.before.items()})
    assert struck


@pytest.mark.parametrize("to", ["bin"])
def test_links_and_permissions_are_kept(scene, tmp_path):
    real = scene.dst.rename(tmp_path / "real")
    real.chmod(0o640)
    scene.dst.symlink_to(real)
    scene.convert()
    assert scene.dst.is_symlink()
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == (scene.new["model.bin"], 0o640)


@pytest.mark.parametrize("to", ["bin", "safetensors", "gguf", "mindspore"])
@pytest.mark.parametrize(
    ("dst", "cause"),
    [("", "not a regular file"), ("new/", "not a regular file"), ("new/m", "Create its folder")],
)
def test_a_destination_that_cannot_be_a_file(tmp_path, to, dst, cause):
    with pytest.raises(bw.OutputError, match=cause):
        bw.save({"w": np.ones(2)}, f"{tmp_path}/{dst}", to=to)
    assert os.listdir(tmp_path) == []


def test_threads_convert_side_by_side(tmp_path, rng, temporaries):
    src = write_h5(tmp_path / "in.h5", {"w": random_array(rng, (1100, 1100))})

    def convert(folder, to):
        bw.convert(src, tmp_path / folder / DST[to], to=to, transpose={"w": (1, 0)})

    for folder in ("alone", "together"):
        (tmp_path / folder).mkdir()
    for to in DST:
        convert("alone", to)
    open_files = os.listdir("/dev/fd")
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(convert, itertools.repeat("together"), [*DST, *DST]))
    assert contents(tmp_path / "together") == contents(tmp_path / "alone")
    assert len(os.listdir("/dev/fd")) <= len(open_files)


@each_target
def test_a_child_forked_while_another_thread_holds_the_lock_converts(scene, monkeypatch):
    holding, forked = threading.Event(), threading.Event()
    strike(monkeypatch, 0, lambda: (holding.set(), forked.wait(60)), ("replace",))
    with ThreadPoolExecutor(1) as pool:
        parents = pool.submit(scene.reset)
        assert holding.wait(60)
        child = start(scene.convert)
        forked.set()
        parents.result()
    assert status_of(child) == 0
    assert contents(scene.folder) == scene.new
