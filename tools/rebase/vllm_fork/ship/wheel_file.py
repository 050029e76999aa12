"""The wheel format: reading one, writing one that reuses another's compressed bytes, and checking it."""

import base64
import csv
import hashlib
import io
import itertools
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from vllm_fork.errors import CannotRun

_CHUNK = 1 << 20
_LOCAL_HEADER = struct.Struct("<26xHH")  # Ends with the lengths of the name and the extra field.


class Member(NamedTuple):
    data: bytes
    executable: bool = False


def _digest(chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return "sha256=" + base64.urlsafe_b64encode(digest.digest()).rstrip(b"=").decode()


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(_CHUNK), b"")


def tag_in(filename: str) -> str:
    """Such as cp38-abi3-manylinux_2_28_x86_64."""
    return "-".join(filename.removesuffix(".whl").split("-")[-3:])


def _tag_lines(filename: str) -> list[str]:
    parts = (part.split(".") for part in tag_in(filename).split("-"))
    return [f"Tag: {'-'.join(tag)}" for tag in itertools.product(*parts)]


def _dist_info(filename: str) -> str:
    return "-".join(filename.split("-")[:2]) + ".dist-info"


class Wheel:
    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self.path = path
        self.archive = archive
        self.dist_info = _dist_info(path.name)
        rows = csv.reader(io.StringIO(self.about("RECORD").decode(), newline=""))
        self.digests = {row[0]: row[1] for row in rows if row}

    def about(self, name: str) -> bytes:
        return self.archive.read(f"{self.dist_info}/{name}")

    @property
    def payload(self) -> list[str]:
        """Its files, less the metadata."""
        names = self.archive.namelist()
        return [name for name in names if not name.endswith("/") and name.split("/")[0] != self.dist_info]

    def compressed(self, name: str) -> Iterator[bytes]:
        info = self.archive.getinfo(name)
        with self.path.open("rb") as file:
            file.seek(info.header_offset)
            file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), io.SEEK_CUR)
            for start in range(0, info.compress_size, _CHUNK):
                yield file.read(min(_CHUNK, info.compress_size - start))


@contextmanager
def reading(path: Path) -> Iterator[Wheel]:
    try:
        with zipfile.ZipFile(path) as archive:
            try:
                wheel = Wheel(path, archive)
            except (LookupError, UnicodeError, csv.Error) as error:
                raise zipfile.BadZipFile(f"its RECORD is missing or malformed ({error})") from None
            yield wheel
    except (zipfile.BadZipFile, zlib.error) as error:
        raise CannotRun(f"{path} is not a valid wheel: {error}.", "Delete it, and try again.") from None


def _info(name: str, executable: bool) -> zipfile.ZipInfo:
    """With no trace of the time, the user or the umask."""
    info = zipfile.ZipInfo(name)
    info.create_system = 3  # Unix, so that the mode below counts.
    info.compress_type = zipfile.ZIP_DEFLATED
    mode = 0o100755 if executable else 0o100644
    info.external_attr = mode << 16
    return info


def _copy(donor: Wheel, info: zipfile.ZipInfo, archive: zipfile.ZipFile) -> None:
    """zipfile cannot copy a member as it is, and compressing the kernels again would take most of a build."""
    old = donor.archive.getinfo(info.filename)
    file = archive.fp
    assert file
    info.compress_type = old.compress_type
    info.CRC = old.CRC
    info.compress_size = old.compress_size
    info.file_size = old.file_size
    info.header_offset = file.tell()
    file.write(info.FileHeader())
    file.writelines(donor.compressed(info.filename))
    archive.filelist.append(info)
    archive.NameToInfo[info.filename] = info
    archive.start_dir = file.tell()


def write(
    path: Path, files: Mapping[str, Member], about: Mapping[str, bytes], donor: Wheel, taken: Iterable[str]
) -> None:
    """A wheel of `files`, the donor's files named in `taken`, and `about` as its dist-info."""
    dist_info = _dist_info(path.name)
    record = io.StringIO()
    lines = ["Wheel-Version: 1.0", "Generator: vllm-fork", "Root-Is-Purelib: false", *_tag_lines(path.name)]
    about = {**about, "WHEEL": "".join(f"{line}\n" for line in lines).encode()}
    metadata = {f"{dist_info}/{name}": Member(about[name]) for name in sorted(about.keys() - {"RECORD"})}
    rows = csv.writer(record, lineterminator="\n")
    with zipfile.ZipFile(path, "w") as archive:
        for name in (*sorted({*files, *taken}), *metadata):
            if member := files.get(name) or metadata.get(name):
                info = _info(name, member.executable)
                digest = _digest([member.data])
            else:
                mode = donor.archive.getinfo(name).external_attr >> 16
                info = _info(name, bool(mode & 0o100))
                digest = donor.digests.get(name, "")
            if member and digest != donor.digests.get(name):
                archive.writestr(info, member.data)
            else:
                _copy(donor, info, archive)  # The donor has the same bytes, already compressed.
            rows.writerow([name, digest, info.file_size])
        rows.writerow([f"{dist_info}/RECORD", "", ""])
        archive.writestr(_info(f"{dist_info}/RECORD", False), record.getvalue())


def faults(path: Path, files: Mapping[str, Member], required: Iterable[str]) -> list[str]:
    """Read a wheel back whole: it must hold `files` as they are, all of `required`, and a true RECORD."""
    with reading(path) as wheel:
        names = set(wheel.archive.namelist())
        found = [f"{name} is missing" for name in sorted({*files, *required, *wheel.digests} - names)]
        tags = [line for line in wheel.about("WHEEL").decode().splitlines() if line.startswith("Tag:")]
        if tags != _tag_lines(path.name):
            found.append("its tags differ from its name")
        for name in sorted(names - {f"{wheel.dist_info}/RECORD"}):
            with wheel.archive.open(name) as file:
                digest = _digest(_chunks(file))
            if digest != wheel.digests.get(name):
                found.append(f"{name} does not match its hash in RECORD")
            elif name in files and digest != _digest([files[name].data]):
                found.append(f"{name} differs from the engine's")
    return found
