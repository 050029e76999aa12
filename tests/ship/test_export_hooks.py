import pytest

from support.releases import STOCK, A

CONFIG = """
exclude: third_party/
repos:
- repo: https://example.invalid/remote
  hooks: [{id: remote}]
- repo: local
  hooks:
  - {id: words, language: python, entry: python tools/words.py, types: [python]}
  - {id: tabs, language: python, entry: python tools/tabs.py, files: '\\.txt$'}
  - {id: always, language: python, entry: python -c "exit(3)", always_run: true, pass_filenames: false}
  - {id: message, language: python, entry: python -c "exit(4)", stages: [commit-msg]}
  - {id: shell, language: system, entry: "false"}
  - id: needy
    language: python
    entry: python -c "import absent"
    files: needy
    additional_dependencies: [absent]
"""
WORDS = """
import sys
found = [
    f"{path}:{number}: \\x1b[91merror:\\x1b[0m forbidden"
    for path in sys.argv[1:]
    for number, line in enumerate(open(path), 1)
    if "pickle" in line
]
sys.exit("\\n".join(found) or None)
"""
TABS = """
import pathlib, sys
for path in map(pathlib.Path, sys.argv[1:]):
    path.write_text(path.read_text().expandtabs())
"""
HOOKS = {".pre-commit-config.yaml": CONFIG, "tools/words.py": WORDS, "tools/tabs.py": TABS}


@pytest.fixture
def fork(fork):
    return fork.start(STOCK | HOOKS | {"vllm/old.py": "import pickle\n"})


def export(fork, code):
    done = fork("export", "wanted", "--json", code=code).json
    return done["hooks"], [(each["rule"], each["path"], each["line"]) for each in done["findings"]]


def test_a_hook_without_a_verdict_is_no_pass_and_no_finding(fork):
    fork.write("vllm/third_party/b.py", "import pickle\n")
    fork.write("needy.md", "pickle\n")
    fork.topic("wanted", A, "'up'", "'ok'")
    hooks, findings = export(fork, 0)
    assert (hooks["passed"], list(hooks["not_run"]), findings) == (["words"], ["always", "needy"], [])
    assert hooks["not_run"]["always"] == "it fails without this change too"


def test_only_what_the_change_causes_is_a_finding(fork):
    fork.write("vllm/old.py", "# Moved down.\nimport pickle\n")
    fork.write("vllm/new.py", "X = 1\n\nimport pickle\n")
    fork.write("notes.txt", "a\ttab\n")
    fork.commit("wanted")
    hooks, findings = export(fork, 1)
    assert (hooks["passed"], findings) == ([], [("words", "vllm/new.py", 3), ("tabs", "notes.txt", 1)])
    assert fork.read("notes.txt") == "a\ttab\n"
