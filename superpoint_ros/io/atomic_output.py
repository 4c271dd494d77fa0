"""The one way that commands write: into a staging directory beside the destination, and then by a rename."""

import contextlib
import fcntl
import itertools
import logging
import os
import resource
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from superpoint_ros.errors import OutputError

STAGING_PREFIX = ".superpoint-partial-"
LOCK_NAME = "lock"
CLOSE_RESERVE_BYTES = 256 * 1024  # what closing a file may still write

_open_outputs: set["AtomicOutput"] = set()


@dataclass(frozen=True)
class Destination:
    """Where a command writes, and what it may replace there.

    Attributes:
        path: The output file or directory.
        force: Whether an existing output may be replaced.
        inputs: The files and directories that the command reads. They are never replaced.
        side_files: Files that belong to `path` and are replaced or removed with it. They are in its directory, and
            their names start with its stem.
        is_earlier_output: Makes the output a directory. Tells from the content of an existing, non-empty directory
            whether we wrote all of it.
    """

    path: Path
    force: bool = False
    inputs: Sequence[Path] = ()
    side_files: Sequence[Path] = ()
    is_earlier_output: Callable[[Path], bool] | None = None

    def check(self) -> None:
        """Raise OutputError if writing would destroy something that must be kept."""
        existing_paths = self.list_existing_paths()
        for path in existing_paths:
            if (source := _find_contained_path(path, self.inputs)) is not None:
                raise OutputError(f"the output {path} would replace the input {source}")
        for path in existing_paths:
            if self.is_earlier_output is None:
                is_replaceable = path.is_file()
            else:
                is_replaceable = path.is_dir() and self.is_earlier_output(path)
            if not is_replaceable:
                raise OutputError(
                    f"{path} exists and is not an earlier output of this kind, so even --force does not replace it: "
                    "choose another name"
                )
            if not self.force:
                raise OutputError(f"{path} exists: choose another name, or replace it with --force")
        if os.path.ismount(_resolve_path(self.path)):
            raise OutputError(f"the output {self.path} is a mount point: choose a name inside it")

    def list_existing_paths(self) -> list[Path]:
        """Return the paths that writing would replace. An empty directory in place of a directory does not count."""
        if self.is_earlier_output and self.path.is_dir() and not any(self.path.iterdir()):
            return []
        return [path for path in (self.path, *self.side_files) if path.exists()]

    def find_unused_sibling(self, label: str = "") -> "Destination":
        """Return the first unused of `out{label}.h5`, `out{label}-2.h5` and so on, with its side files."""
        path = Path(os.path.abspath(self.path)) if self.path.name in ("", "..") else self.path
        stem = path.name if self.is_earlier_output else path.stem
        for number in itertools.count(1):
            new_stem = stem + label + (f"-{number}" if number > 1 else "")
            paths = [file.with_name(new_stem + file.name.removeprefix(stem)) for file in (path, *self.side_files)]
            if not any(map(os.path.lexists, paths)):
                break
        return replace(self, path=paths[0], side_files=paths[1:], force=False)


class AtomicOutput:
    """A context manager that stages an output, and leaves the destination untouched until `commit`.

    Attributes:
        path: Where to write the output. Write each side file beside it, under the side file's own name.
        is_recoverable: Set this once the staged output is worth keeping as it stands. If the command then ends
            without `commit`, the output is saved as `NAME.partial` instead of being deleted.
    """

    def __init__(self, destination: Destination) -> None:
        destination.check()
        self._destination = destination
        parent = _resolve_path(destination.path).parent
        try:
            parent.mkdir(parents=True, exist_ok=True)
            _remove_stale_directories(parent, destination.inputs)
            self._directory, self._lock_file = _create_staging_directory(parent)
        except OSError as error:
            raise OutputError(f"cannot write {destination.path}: {error.strerror} ({parent})") from error
        self.path = self._directory / "new" / Path(os.path.abspath(destination.path)).name
        self.path.parent.mkdir()
        self.is_recoverable = False
        self._commit_lock = threading.Lock()  # the signal watchdog closes outputs from its own thread
        _open_outputs.add(self)

    def __enter__(self) -> "AtomicOutput":
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        self.close()
        if isinstance(error, OSError) and (error.filename is None or STAGING_PREFIX in str(error.filename)):
            raise OutputError(f"cannot write {self._destination.path}: {error.strerror or error}") from error

    def check_free_space(self, byte_count: int) -> None:
        """Raise OutputError unless `byte_count` more bytes fit, with a reserve for closing the output."""
        free_bytes = shutil.disk_usage(self._directory).free
        if (size_limit := resource.getrlimit(resource.RLIMIT_FSIZE)[0]) != resource.RLIM_INFINITY:
            free_bytes = min(free_bytes, size_limit - sum(file.stat().st_size for file in self._list_staged_files()))
        if free_bytes < byte_count + CLOSE_RESERVE_BYTES:
            raise OutputError(
                f"no space left for {self._destination.path}: the disk is full, or the file size limit is reached"
            )

    def commit(self, complete: bool = True) -> Path:
        """Move the staged output to its destination, and return the path that it now has.

        Args:
            complete: Whether the run reached the end of its input. If not, an existing output is kept, and the new
                one is saved beside it as `NAME.partial`.

        Raises:
            OutputError: The destination changed during the run and must be kept. The output is saved beside it.
        """
        destination = self._destination
        if destination.list_existing_paths():
            if not complete:
                return self._move_to(destination.find_unused_sibling(".partial"))
            self._sync_staged_files()
        try:
            destination.check()
            return self._move_to(destination)
        except (OutputError, OSError) as error:
            saved_path = self._move_to(destination.find_unused_sibling(".new"))
            raise OutputError(f"the result is saved as {saved_path} instead, because {error}") from error

    def close(self) -> None:
        """Remove the staging directory, after saving an uncommitted output that `is_recoverable`."""
        if self.is_recoverable and self.path.exists():
            saved_path = self._move_to(self._destination.find_unused_sibling(".partial"))
            logging.getLogger(__name__).warning("the unfinished output is saved as %s", saved_path)
        with self._commit_lock:
            shutil.rmtree(self._directory, ignore_errors=True)
            self._lock_file.close()
            _open_outputs.discard(self)

    def _list_staged_files(self) -> list[Path]:
        return [path for path in self.path.parent.rglob("*") if path.is_file()]

    def _sync_staged_files(self) -> None:
        """Surface delayed write errors, and survive a power loss, before an earlier output is given up."""
        for path in self._list_staged_files():
            with path.open("rb") as file:
                os.fsync(file.fileno())

    def _move_to(self, destination: Destination) -> Path:
        """Replace the destination and its side files, or on any exception leave them all as they were."""
        target = _resolve_path(destination.path)
        # A file is replaced in one step. A directory or a side file is first moved into the staging directory.
        obsolete_paths = [path for path in destination.side_files if path.exists()] + [target] * target.is_dir()
        moves = [(path, self._directory / f"old-{index}") for index, path in enumerate(obsolete_paths)]
        for original, side_file in zip(self._destination.side_files, destination.side_files, strict=True):
            if (staged_file := self.path.with_name(original.name)).exists():
                moves.append((staged_file, side_file))
        with self._commit_lock, contextlib.ExitStack() as rollback:
            self.path.stat()  # raises if nothing was written, or if another thread has closed the output
            for old_path, new_path in moves:
                shutil.move(old_path, new_path)
                rollback.callback(shutil.move, new_path, old_path)
            self.path.replace(target)
            rollback.pop_all()
        return destination.path


def write_file(destination: Destination, content: bytes) -> Path:
    """Write `content` to a single file atomically, and return its path."""
    with AtomicOutput(destination) as output:
        output.path.write_bytes(content)
        return output.commit()


def close_open_outputs() -> None:
    """Close every AtomicOutput, for a process that is about to exit without unwinding its stack."""
    for output in list(_open_outputs):
        output.close()


def _resolve_path(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _find_contained_path(container: Path, paths: Iterable[Path]) -> Path | None:
    """Return the first of `paths` that is `container` or lies in it, after following symbolic links."""
    resolved_container = _resolve_path(container)
    return next((path for path in paths if _resolve_path(path).is_relative_to(resolved_container)), None)


def _lock_directory(directory: Path) -> BinaryIO:
    """Return a file that holds the directory's lock until it is closed, or until this process dies."""
    with contextlib.ExitStack() as cleanup:
        lock_file = cleanup.enter_context((directory / LOCK_NAME).open("ab"))
        fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        cleanup.pop_all()
    return lock_file


def _create_staging_directory(parent: Path) -> tuple[Path, BinaryIO]:
    # It gets its final name only once it is locked, so that no other process takes it for stale.
    directory = Path(tempfile.mkdtemp(prefix=".", dir=parent))
    try:
        lock_file = _lock_directory(directory)
    except OSError:  # a file system without locks, on which no directory is ever removed as stale
        lock_file = (directory / LOCK_NAME).open("ab")
    return directory.rename(parent / (STAGING_PREFIX + directory.name[1:])), lock_file


def _remove_stale_directories(parent: Path, inputs: Sequence[Path]) -> None:
    """Remove the staging directories of processes that were killed."""
    for directory in parent.glob(f"{STAGING_PREFIX}*"):
        if not directory.is_symlink() and _find_contained_path(directory, inputs) is None:
            with contextlib.suppress(OSError), _lock_directory(directory):
                shutil.rmtree(directory)
