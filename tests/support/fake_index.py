"""A package index in a folder, with small made-up releases."""

import base64
import gzip
import hashlib
import io
import tarfile
import zipfile
from pathlib import Path


def as_bytes(content):
    return content.encode() if isinstance(content, str) else content


def tarball(members):
    """A .tar.gz of (TarInfo, content) pairs. The same members give the same bytes."""
    raw = io.BytesIO()
    with tarfile.open(fileobj=raw, mode="w", encoding="utf-8") as archive:
        for info, content in members:
            info.size, info.mtime = len(content), 1_700_000_000
            archive.addfile(info, io.BytesIO(content))
    return gzip.compress(raw.getvalue(), mtime=0)


def member(name, content=b"", **fields):
    info = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(info, field, value)
    return info, as_bytes(content)


class FakeIndex:
    def __init__(self, folder: Path):
        self.folder = folder.absolute()
        (self.folder / "simple").mkdir(parents=True, exist_ok=True)
        (self.folder / "files").mkdir(exist_ok=True)

    @property
    def url(self):
        return (self.folder / "simple").as_uri()

    def publish(self, version, files, executable=(), symlinks=None, *, yanked=False):
        """Adds an sdist of vllm with exactly these files, and returns its path."""
        top = f"vllm-{version.removeprefix('v')}"
        members = [
            member(f"{top}/{path}", content, mode=0o775 if path in executable else 0o664)
            for path, content in sorted(files.items())
        ]
        members += [
            member(f"{top}/{path}", type=tarfile.SYMTYPE, linkname=target)
            for path, target in sorted((symlinks or {}).items())
        ]
        return self.add(f"{top}.tar.gz", tarball(members), yanked=yanked)

    def publish_wheel(self, version, files, *, package="vllm", tag="py3-none-any", metadata="", yanked=False):
        """Adds a wheel. `metadata` holds more lines of METADATA, such as Requires-Dist."""
        version = version.removeprefix("v")
        stem = f"{package.replace('-', '_')}-{version}"
        contents = {path: as_bytes(content) for path, content in files.items()}
        contents[f"{stem}.dist-info/METADATA"] = as_bytes(
            f"Metadata-Version: 2.1\nName: {package}\nVersion: {version}\n{metadata}"
        )
        contents[f"{stem}.dist-info/WHEEL"] = as_bytes(
            f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n"
        )
        record = f"{stem}.dist-info/RECORD,,\n"
        for path, content in contents.items():
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
            name = f'"{path}"' if "," in path else path
            record += f"{name},sha256={digest},{len(content)}\n"
        contents[f"{stem}.dist-info/RECORD"] = as_bytes(record)
        raw = io.BytesIO()
        with zipfile.ZipFile(raw, "w") as archive:
            for path, content in contents.items():
                archive.writestr(zipfile.ZipInfo(path), content)
        return self.add(f"{stem}-{tag}.whl", raw.getvalue(), package=package, yanked=yanked)

    def add(self, filename, data, *, package="vllm", yanked=False):
        """Lists any bytes under any name, with their true hash. `yanked` may be a reason."""
        path = self.folder / "files" / filename
        path.write_bytes(data)
        href = f"../../files/{filename}#sha256={hashlib.sha256(data).hexdigest()}"
        page = self.folder / "simple" / package.lower().replace("_", "-") / "index.html"
        page.parent.mkdir(exist_ok=True)
        # The page itself is the list, since several tests may open one folder.
        lines = page.read_text().splitlines() if page.exists() else ["<!DOCTYPE html>"]
        lines = [line for line in lines if not line.endswith(f">{filename}</a>")]
        mark = {False: "", True: " data-yanked"}.get(yanked, f' data-yanked="{yanked}"')
        page.write_text("\n".join([*lines, f'<a href="{href}"{mark}>{filename}</a>\n']))
        return path
