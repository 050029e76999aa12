"""Merging the files beside the patches: fork.toml, UPSTREAM.md, the comments in `series`, and the records."""

from collections.abc import Callable, Mapping
from pathlib import Path

from vllm_fork.git.objects import to_bytes
from vllm_fork.port.record import joined_records
from vllm_fork.port.resolution import Unresolved
from vllm_fork.series.fork import CONFIG, parse_config, repinned
from vllm_fork.series.lint import count_markers
from vllm_fork.series.topic import Series
from vllm_fork.series.topics_folder import SERIES, TopicsFolder
from vllm_fork.series.upstream_page import UPSTREAM_MD, updated_page
from vllm_fork.system.files import decode_text, read_text, write_whole
from vllm_fork.team.sides import Side, Sides
from vllm_fork.team.texts import both_changed, merged_text, newer

_VERSIONS = "ports/versions.txt"


def _texts(sides: Sides, path: str) -> list[str]:
    return [decode_text(side.copy.files.get(path, b"")) for side in (sides.base, sides.ours, sides.theirs)]


def _merged_by_hand_if_need_be(sides: Sides, path: str, alike: Callable[[str], str], generated: str) -> str:
    """`alike` makes the part that the tool writes the same on every side."""
    base, ours, theirs = map(alike, _texts(sides, path))
    text, is_clean = merged_text(sides.lead.engine.repo, base, ours, theirs)
    if is_clean:
        return text
    # Git has left its own markers in the file, and the person may have resolved them by now.
    on_disk = read_text(sides.lead.engine.fork.root / path)
    if count_markers(to_bytes(on_disk)):
        raise Unresolved(
            f"Both sides changed the same lines of {path}.",
            f"Resolve its markers; for {generated}, take either side. Then run `port.py merge` again.",
        )
    return alike(on_disk)


def merged_config(sides: Sides) -> bytes:
    lead = sides.lead.copy.fork.config

    def alike(text: str) -> str:
        return text if parse_config(text).pin == lead.pin else repinned(text, lead.pin, lead.wheels)

    text = _merged_by_hand_if_need_be(sides, CONFIG, alike, "the pin")
    parse_config(text)  # A clean merge of lines can still set a key twice.
    return text.encode()


def merged_page(sides: Sides) -> str:
    """With the lead's generated part."""
    series = sides.lead.series
    return _merged_by_hand_if_need_be(
        sides, UPSTREAM_MD, lambda page: updated_page(page, series), "the generated part"
    )


def page_file(page: str, series: Series) -> dict[str, bytes]:
    return {UPSTREAM_MD: to_bytes(updated_page(page, series))}


def _parked(side: Side) -> dict[str, bytes]:
    paths = (f"topics/{file.name}" for file in TopicsFolder(side.copy.fork.home).unlisted())
    return {path: side.copy.files[path] for path in paths}


def _newer_files(
    base: Mapping[str, bytes], lead: Mapping[str, bytes], other: Mapping[str, bytes]
) -> dict[str, bytes]:
    """Where both changed a file, the lead's wins, and a change wins over a deletion."""
    files = {}
    for path in {**lead, **other}:
        data = newer(base.get(path), lead.get(path), other.get(path))
        if both_changed(base.get(path), lead.get(path), other.get(path)):
            data = lead.get(path, other.get(path))
        if data is not None:
            files[path] = data
    return files


def topic_files(sides: Sides, patches: Mapping[str, bytes], scratch: Path) -> dict[str, bytes]:
    """All of topics/. Each side's `series` is written for the merged topics, so only comments differ."""
    listings = []
    for side in (sides.base, sides.ours, sides.theirs):
        listings.append(decode_text(TopicsFolder(side.copy.fork.home).files_for(patches)[SERIES] or b""))
    base, ours, theirs = listings
    listing = merged_text(sides.lead.engine.repo, base, ours, theirs, keep_both=True).text
    write_whole(scratch / SERIES, listing.encode())
    listed = {
        path: data for path, data in TopicsFolder(scratch).files_for(patches).items() if data is not None
    }
    return _newer_files(_parked(sides.base), _parked(sides.lead), _parked(sides.other)) | listed


def _records(side: Side) -> dict[str, bytes]:
    files = side.copy.files.items()
    return {path: data for path, data in files if path.startswith("ports/") and "/cuts/" not in path}


def record_files(sides: Sides) -> dict[str, bytes]:
    """All of ports/ but the cuts. Evidence names its tree, so either side's is still true."""
    base, lead, other = (_records(side) for side in (sides.base, sides.lead, sides.other))
    files = _newer_files(base, lead, other)
    home = sides.lead.engine.fork.root
    for path in sorted(lead.keys() & other.keys()):
        if not both_changed(base.get(path), lead[path], other[path]):
            continue
        # A page that has a JSON beside it is generated, and is written again with the joined record.
        is_own_page = path.endswith(".md") and f"{path.removesuffix('.md')}.json" not in lead
        is_port_record = path.count("/") == 1 and path.endswith(".json")
        if path == _VERSIONS or is_own_page:
            before, ours, theirs = _texts(sides, path)
            merged = merged_text(sides.lead.engine.repo, before, ours, theirs, keep_both=True)
            files[path] = merged.text.encode()
        elif is_port_record:
            homes = [side.copy.fork.home for side in (sides.base, sides.lead, sides.other)]
            files |= joined_records(home, Path(path).stem, *homes)
    return files
