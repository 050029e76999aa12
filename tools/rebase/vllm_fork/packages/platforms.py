"""Which of a release's wheels run on this machine, or in an image."""

from collections.abc import Iterable

from packaging import tags
from packaging.utils import parse_wheel_filename

from vllm_fork.packages.index import Offer


def wheels_for(offers: Iterable[Offer], minor: int | None) -> list[Offer]:
    """The wheels for this machine and Python 3.`minor`, or any Python if that is None.

    Best first, as pip ranks the wheels of one version: by platform, and then by build tag.
    """
    platforms = [*tags.platform_tags(), "any"]
    supported = None
    if minor is not None:
        supported = {*tags.cpython_tags((3, minor)), *tags.compatible_tags((3, minor), f"cp3{minor}")}
    return _ranked(offers, platforms, supported)


def manylinux_wheels_for(offers: Iterable[Offer], machine: str) -> list[Offer]:
    """The wheels for a processor and any glibc. The one that runs on the oldest glibc comes first."""
    versions = ["1", "2010", "2014", *(f"_2_{minor}" for minor in range(5, 100))]
    platforms = [f"manylinux{version}_{machine}" for version in versions]
    return _ranked(offers, [*platforms, f"linux_{machine}", "any"], None)


def _ranked(offers: Iterable[Offer], platforms: list[str], supported: set[tags.Tag] | None) -> list[Offer]:
    ranks = {}
    for offer in offers:
        if not offer.is_wheel:
            continue
        _, _, build, wheel_tags = parse_wheel_filename(offer.filename)
        fitting = [tag for tag in wheel_tags if tag.platform in platforms]
        if supported is not None:
            fitting = [tag for tag in fitting if tag in supported]
        if fitting:
            distance = min(platforms.index(tag.platform) for tag in fitting)
            ranks[offer] = (-distance, build)
    return sorted(ranks, key=ranks.__getitem__, reverse=True)
