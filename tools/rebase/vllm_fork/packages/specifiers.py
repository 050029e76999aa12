"""Version bounds, such as a release's Requires-Python."""

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version


def satisfies(version: str, specifiers: str) -> bool:
    """Whether a version meets bounds such as ">=3.10,<3.15"."""
    try:
        return SpecifierSet(specifiers).contains(Version(version), prereleases=True)
    except InvalidVersion:
        return False
    except InvalidSpecifier:
        return True  # pip and uv ignore bounds that they cannot read.
