"""The last scan of a folder, kept file by file, so that the next one judges only what an edit can reach."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from vllm_fork.drift import ripple
from vllm_fork.drift.folders import File
from vllm_fork.drift.index import storage
from vllm_fork.drift.judge import FileResult
from vllm_fork.drift.survey import Survey


class ScannedFile(msgspec.Struct, array_like=True):
    text: str
    result: FileResult
    survey: Survey


class LastScan(msgspec.Struct):
    files: dict[str, ScannedFile]  # By path.

    def stale(self, files: Sequence[File]) -> set[str]:
        """The files whose results may no longer hold."""
        earlier = {path: file.text for path, file in self.files.items()}
        searched = {path: file.result.searched for path, file in self.files.items()}
        return ripple.reached(list(files), earlier, self._links(), searched)

    def _links(self) -> Iterator[tuple[str, str]]:
        for file in self.files.values():
            for link in file.survey.new_links:
                if not link.target.upstream:
                    yield link.subject.path, link.target.path


def file_for(releases: Sequence[str], files: Sequence[File]) -> Path:
    """A file that is added, removed or renamed can change what any import means, and starts afresh."""
    listing = (f"{file.path} {file.module_names} {file.problem}" for file in files)
    return storage.result_file(*releases, *listing)
