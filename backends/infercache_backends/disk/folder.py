"""Locks the folder of a disk store, so that one process uses it at a time."""

import contextlib
import fcntl
import os
import threading
from pathlib import Path

from infercache_backends.store import StoreError


class InUseError(StoreError):
    """Another process has locked the folder."""


class Folder:
    """Makes and locks the folder, and does so again if it is deleted. Threads may share it."""

    def __init__(self, path: Path, *, must_exist: bool = False) -> None:
        self.path = path
        self.lock_file = path / "lock"
        self._must_exist = must_exist
        self._descriptor: int | None = None
        self._released = False
        self._claiming = threading.Lock()

    def claim(self) -> None:
        """Creates and locks the folder, unless that is done. Raises StoreError if it cannot."""
        lock = self.lock_file
        with self._claiming:
            if self._released:
                raise StoreError(f"{self.path} is closed")
            with contextlib.suppress(OSError):
                held = self._descriptor
                if held is not None and os.path.samestat(os.fstat(held), lock.stat()):
                    return
            self._unlock()
            try:
                if not self._must_exist:
                    self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._descriptor = os.open(lock, os.O_CREAT | os.O_RDWR, 0o600)
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                self._unlock()
                if isinstance(error, BlockingIOError):
                    problem = f"another gateway is using {self.path}; give each its own"
                    raise InUseError(problem) from None
                raise StoreError(f"cannot use the folder {self.path}: {error.strerror}") from None

    def release(self) -> None:
        """Unlocks the folder for good, without waiting for a thread that hangs on the disk."""
        self._released = True
        self._unlock()

    def _unlock(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)
