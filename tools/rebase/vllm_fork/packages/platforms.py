"""Which of a release's wheels run on this machine."""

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
