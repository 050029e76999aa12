"""Which of a release's files to take, where the indexes offer several: 1.0 or 1.0+cu129, yanked or not."""

import re
from collections.abc import Iterable

from vllm_fork.packages.index import Offer

# Other local versions must be named. One of them may well be this fork's own wheel.
_CUDA_BUILD = re.compile(r"cu\d+")


def of_release(offers: Iterable[Offer], tag: str) -> list[Offer]:
    """The files of exactly this version. If there are none, those of its build for the newest CUDA."""
    matching = [offer for offer in offers if offer.is_of(tag)]
    exact = [offer for offer in matching if "+" in tag or not offer.version.local]
    if exact:
        return exact
    builds = [offer for offer in matching if _CUDA_BUILD.fullmatch(offer.version.local or "")]
    return [offer for offer in builds if offer.version == max(build.version for build in builds)]


def preferred(offers: list[Offer]) -> list[Offer]:
    """Those of the first location. As PEP 592 has it, yanked files count only if there are no others."""
    first = [offer for offer in offers if offer.rank == min(other.rank for other in offers)]
    return [offer for offer in first if not offer.link.yanked] or first


def release_tags(offers: Iterable[Offer]) -> set[str]:
    """1.0+cu129 is no release of its own beside 1.0."""
    versions = {offer.tag: offer.version for offer in offers}
    return {
        tag for tag, version in versions.items() if not version.local or f"v{version.public}" not in versions
    }
