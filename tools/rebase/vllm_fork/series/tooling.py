"""The standalone fork's first commit, which holds all of our own files and nothing else."""

from collections.abc import Iterable, Mapping

from vllm_fork.errors import BadInput
from vllm_fork.git.objects import Entry, Store, Tree
from vllm_fork.series.commits import restacked
from vllm_fork.series.layout import STANDALONE_HOME, TOOLING_TOPIC
from vllm_fork.series.topic import Series, Topic
from vllm_fork.series.upstream_page import FRONT_PAGE, UPSTREAM_MD


def is_tooling(path: str) -> bool:
    return path in (UPSTREAM_MD, FRONT_PAGE, STANDALONE_HOME) or path.startswith(f"{STANDALONE_HOME}/")


def tooling_files(tree: Tree) -> dict[str, Entry]:
    files = tree.files(STANDALONE_HOME)
    for path in (UPSTREAM_MD, FRONT_PAGE):
        if page := tree.get(path):
            files[path] = page
    return files


def _with_only(tree: Tree, files: Mapping[str, Entry]) -> Tree:
    present = tooling_files(tree)
    return tree if present == files else tree.edited(dict.fromkeys(present) | dict(files))


def on_tooling(
    store: Store, series: Series, tooling: Topic, files: Mapping[str, Entry], topics: Iterable[Topic]
) -> Series:
    """The release, a commit that adds `files`, and then the topics, in which those files do not change."""
    commits = [(tooling, series.base), *((topic, topic.commit) for topic in topics)]
    trees = ((topic, _with_only(store.tree_of(commit), files)) for topic, commit in commits)
    return restacked(store, series.pin, series.base, trees)


def folded(store: Store, series: Series) -> Series:
    """The same files, with every change to ours moved into the tooling commit, and that commit first.

    So the tool is on disk at every stop, and no recorded cut depends on a file that its release lacks.
    """
    tooling = next((topic for topic in series.topics if topic.name == TOOLING_TOPIC), None)
    if tooling is None:
        raise BadInput(
            f"The commit with `Topic: {TOOLING_TOPIC}` is gone.", "Bring it back from `git reflog`."
        )
    topics = []
    for topic in series.topics:
        paths = store.tree_of(topic.parent).changed_paths(store.tree_of(topic.commit))
        theirs = [path for path in paths if not is_tooling(path)]
        if topic is tooling and theirs:
            raise BadInput(
                f"The commit with `Topic: {TOOLING_TOPIC}` changes {theirs[0]}.",
                f"It holds only {STANDALONE_HOME}/ and {UPSTREAM_MD}. Make that change a commit of its own.",
            )
        # Nothing is left of a commit that changed only our files. One that was empty on purpose stays.
        changes_only_tooling = paths and not theirs
        if topic is not tooling and not changes_only_tooling:
            topics.append(topic)
    return on_tooling(store, series, tooling, tooling_files(store.tree_of(series.head)), topics)
