"""The `checkpoint` state file, which lists a folder's checkpoints from the oldest to the latest."""

import os
import re
import time
from contextlib import closing
from typing import Any

from ..errors import OutputError
from ..files import Inputs
from ..names import text_problem
from ..sources.tf_locate import read_state
from ..sources.tf_schema import MESSAGES
from .job import Job

_PART = re.compile(r"(.*)\.(index|meta|data-[0-9]{5}-of-[0-9]{5})", re.DOTALL)


class History:
    """Lists the checkpoint `name`, and retires all but the last `keep` of the job's prefix.

    `update` and `prune` run under the folder's lock, so that jobs do not lose each other's entries.
    """

    def __init__(self, job: Job, name: str, keep: int | None) -> None:
        if problem := text_problem(name):
            raise OutputError(f"{job.path}: the name {problem}. Choose another.")
        folder, stem = os.path.split(job.path)
        self._source = job.source
        self._folder = os.path.realpath(folder)
        self._name = name
        self._keep = keep
        self._is_sibling = re.compile(re.escape(stem) + "(-[0-9]+)?").fullmatch
        self._retired: dict[str, list[str]] = {}
        self._output = job.outputs.create(os.path.join(folder, "checkpoint"), updates=True)
        self._read()  # A damaged file is refused before the work, not after it.

    def update(self) -> None:
        from google.protobuf import text_format

        state = self._read()
        paths = list(state.all_model_checkpoint_paths)
        # CheckpointManager pairs each path with a time. Saver writes none.
        times = list(state.all_model_checkpoint_timestamps)
        dated = bool(times) and len(times) == len(paths)
        listed = dict(zip(map(self._local, paths), times if dated else paths, strict=True))
        if state.model_checkpoint_path:
            listed.setdefault(self._local(state.model_checkpoint_path), time.time())
        listed.pop(self._name, None)
        listed[self._name] = time.time()
        if self._keep:
            self._retire([path for path in listed if self._is_sibling(path)][: -self._keep])
        kept = [path for path in listed if path not in self._retired]
        state.model_checkpoint_path = self._name
        state.all_model_checkpoint_paths[:] = kept
        state.all_model_checkpoint_timestamps[:] = [listed[path] for path in kept] if dated else []
        self._output.write(text_format.MessageToString(state, as_utf8=True).encode())
        self._output.flush()

    def prune(self) -> None:
        for name, files in self._retired.items():
            try:
                for file in files:
                    os.unlink(file)
            except OSError as error:
                self._source.notes.append(f"Could not delete {error.filename}: {error.strerror}.")
            else:
                if files:
                    self._source.notes.append(f"Deleted the old checkpoint {name}.")

    def _read(self) -> Any:
        if not os.path.exists(self._output.path):
            return MESSAGES["CheckpointState"]()
        with closing(Inputs()) as own:
            return read_state(own.open(self._output.path))

    def _local(self, path: str) -> str:
        """The bare name of a checkpoint in this folder; any other path as it is."""
        home, name = os.path.split(os.path.join(self._folder, path))
        return name if "\0" not in home and os.path.realpath(home) == self._folder else path

    def _retire(self, names: list[str]) -> None:
        self._retired = {name: [] for name in names}
        with self._output.explaining():
            entries = os.listdir(self._folder)
        # Each index goes first, so that what a kill leaves does not look like a checkpoint.
        for entry in sorted(entries, key=lambda entry: not entry.endswith(".index")):
            if (match := _PART.fullmatch(entry)) and match[1] in self._retired:
                self._retired[match[1]].append(os.path.join(self._folder, entry))
        for name in names:
            files = filter(os.path.exists, self._retired[name])
            if any(self._source.inputs.includes(os.stat(file)) for file in files):
                del self._retired[name]
                self._source.notes.append(f"Kept {name} in spite of --keep: it is the input.")
