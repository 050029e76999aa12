"""Trees from several repositories in one store, so that they can be merged. No repository is written to."""

from vllm_fork.git.objects import SUBMODULE, Store, Tree


class UnionStore(Store):
    """Reads from its lenders. What is written to it stays in memory."""

    def __init__(self, *lenders: Store) -> None:
        super().__init__(lenders[0].repo)
        self._lenders = list(lenders)

    def borrow(self, tree: Tree) -> Tree:
        if tree.store is not self and tree.store not in self._lenders:
            self._lenders.append(tree.store)
        return Tree(self, tree.oid)

    def find(self, oid: str) -> bytes | None:
        if oid in self._pending:
            return self._pending[oid][1]
        return next((data for lender in self._lenders if (data := lender.find(oid)) is not None), None)

    def flush(self) -> None:
        pass


def copied(tree: Tree, similar: Tree) -> Tree:
    """`tree` in the store of `similar`, which is given the files that it lacks."""
    edits = {path: new for path, _, new in similar.changes_to(tree)}
    for entry in edits.values():
        if entry and entry.mode != SUBMODULE:
            similar.store.write("blob", tree.store.read(entry.oid))
    return similar.edited(edits)
