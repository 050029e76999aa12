"""An arm, from what the user typed: a URL, a launch command, or the name of a build."""

import hashlib
import itertools
import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote, urlsplit

from vllm_fork.accept.profile import NAME, Profile
from vllm_fork.accept.wire import Address
from vllm_fork.errors import BadInput
from vllm_fork.system.cache import cache_dir
from vllm_fork.upstream.versions import tag_of

HOST = "127.0.0.1"
KEY_VARIABLE = "VLLM_API_KEY"
_KINDS = "An arm is stock, fork, a tag, a wheel, a launch command in quotes, or a URL with http://."
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_SHELL_WORDS = {"&&", "||", "|", ";", "&", ">", ">>", "<", "2>&1"}


@dataclass(frozen=True)
class Arm:
    name: str
    kind: str  # url, command, stock, fork, tag or wheel
    typed: str
    address: Address | None = None
    words: tuple[str, ...] = ()  # A build's first word is its name, until `builds` puts a program there.
    env: dict[str, str] = field(default_factory=dict)
    variables: Mapping[str, str] | None = None  # The whole environment, where it is not ours.
    python: tuple[str, ...] | None = None
    about: str = ""
    code: str | None = None  # Changes whenever the code behind the arm does.
    cannot_serve: str | None = None

    @property
    def is_build(self) -> bool:
        return self.kind not in ("url", "command")

    @property
    def cache(self) -> Path:
        """Its own, so that one arm never warms the other."""
        key = hashlib.sha256(f"{self.name} {self.typed}".encode(errors="replace")).hexdigest()[:12]
        return cache_dir("accept", "arms", key)

    def launch_parts(self, profile: Profile) -> tuple[list[str], str | None, list[str]]:
        """The program, the model and the flags. The arm's own model and flags win over the profile's."""
        words = list(self.words)
        if "serve" not in words:
            return words, profile.model, list(profile.args)
        program = words[: words.index("serve") + 1]
        rest = words[words.index("serve") + 1 :]
        model = profile.model
        if rest and not rest[0].startswith("-"):
            own_model = rest.pop(0)
            if own_model != "{model}":
                model = own_model
        return program, model, [*profile.args, *rest]

    def command(self, profile: Profile) -> list[str]:
        """With its placeholders still in it."""
        program, model, flags = self.launch_parts(profile)
        if not any("{port}" in word for word in self.words):
            return [*program, *filter(None, [model]), *flags, "--host", HOST, "--port", "{port}"]
        if program[-1] == "serve" and any("vllm" in word for word in program):
            return [*program, *filter(None, [model]), *flags, "--host", HOST]
        return [*self.words, *profile.args]


def flag_values(words: Sequence[str], flag: str) -> list[str]:
    found: list[str] = []
    for at, word in enumerate(words):
        name, equals, value = word.partition("=")
        if name.replace("_", "-") != flag:
            continue
        if equals:
            found.append(value)
        else:
            found += itertools.takewhile(lambda each: not each.startswith("-"), words[at + 1 :])
    return found


def api_keys(words: Sequence[str], variables: Mapping[str, str]) -> list[str]:
    return list(filter(None, [*flag_values(words, "--api-key"), variables.get(KEY_VARIABLE)]))


def _url_arm(text: str, key_variable: str) -> Arm:
    try:
        url = urlsplit(text)
        port = url.port or (443 if url.scheme == "https" else 80)
        (url.hostname or "").encode("idna")
    except ValueError as error:
        raise BadInput(f"An arm is not a valid URL: {error}.", "Write it as http://HOST:PORT.") from None
    if "@" in url.netloc or url.query:
        raise BadInput(
            "A URL arm cannot hold a login or a query, since it is written into the report.",
            f"Put the server's key in {KEY_VARIABLE}.",
        )
    if url.scheme not in ("http", "https") or not url.hostname or re.search(r"\s", text):
        raise BadInput(f"{text} is not the URL of a server.", "Write it as http://HOST:PORT.")
    key = os.environ.get(key_variable or KEY_VARIABLE, "").strip()
    if (key_variable and not key) or not key.isprintable():
        raise BadInput("The variable for the API key is empty, or is not one line.", "Export the key in it.")
    prefix = quote(url.path.rstrip("/").removesuffix("/v1"), safe="/%")
    return Arm("", "url", text, Address(url.hostname, port, prefix, url.scheme == "https", key or None))


def _python_of(program: str, words: Sequence[str]) -> tuple[str, ...] | None:
    """The Python that has the command's vllm, where the command shows it."""
    if re.fullmatch(r"python[\d.]*", Path(program).name):
        modules = [name for option, name in itertools.pairwise(words) if option == "-m"]
        runs_vllm = modules and modules[0].startswith("vllm")
        return (program,) if runs_vllm else None
    if Path(program).name != "vllm":
        return None
    with open(program, "rb") as script:
        shebang = re.fullmatch(rb"#! *(.*python[\d.]*)\s*", script.readline(1000))
    if shebang:
        return tuple(os.fsdecode(shebang[1]).split())
    beside = Path(program).resolve().with_name("python")
    return (str(beside),) if beside.exists() else None


def _code_on(python_path: str) -> str | None:
    """A digest of the first vllm there: the same command may run other code tomorrow."""
    packages = (Path(folder, "vllm") for folder in python_path.split(os.pathsep) if folder)
    if not (package := next((each for each in packages if (each / "__init__.py").is_file()), None)):
        return None
    digest = hashlib.sha256()
    for file in sorted(filter(Path.is_file, package.rglob("*.py"))):
        digest.update(os.fsencode(file.relative_to(package)) + b"\0" + file.read_bytes())
    return digest.hexdigest()[:16]


def _split(text: str) -> list[str]:
    if text.endswith(".whl") and os.path.isfile(text):
        return [text]  # Its path may hold spaces.
    try:
        return shlex.split(text)
    except ValueError as error:
        raise BadInput(f"An arm cannot be split into arguments: {error}.", "Close its quotes.") from None


def _launched_arm(text: str) -> Arm:
    words = _split(text)
    env = {}
    while words and (assignment := _ASSIGNMENT.fullmatch(words[0])):
        env[assignment[1]] = assignment[2]
        del words[0]
    if not words:
        raise BadInput("An arm is empty.", _KINDS)
    if shell := sorted(_SHELL_WORDS.intersection(words)):
        raise BadInput(f"An arm holds `{shell[0]}`, but no shell runs it.", "Put the command in a script.")
    first = words[0] = os.path.expanduser(words[0])
    arm = Arm("", "command", text, words=tuple(words), env=env)
    if first in ("stock", "fork"):
        return replace(arm, name=first, kind=first)
    if first.endswith(".whl"):
        if not os.path.isfile(first):
            raise BadInput(f"The wheel {first} is missing.", "Check the path.")
        return replace(arm, kind="wheel")
    if re.match(r"v?\d+\.\d", first) and (tag := tag_of(first)):
        return replace(arm, name=tag, kind="tag", words=(tag, *words[1:]))
    variables = os.environ | env
    if not (program := shutil.which(first, path=variables.get("PATH"))):
        raise BadInput(f"{first} is not an arm, nor a program that can be run.", _KINDS)
    python = _python_of(os.path.abspath(program), words)
    return replace(arm, python=python, code=_code_on(variables.get("PYTHONPATH", "")))


def parse_arms(texts: Sequence[str], names: Sequence[str], key_variables: Sequence[str]) -> list[Arm]:
    # One variable serves both arms.
    keys = itertools.cycle(key_variables or [""])
    arms = []
    for text, key in zip(texts, keys, strict=False):
        if re.match(r"\s*\w+://", text):
            arms.append(_url_arm(text.strip(), key))
        else:
            arms.append(_launched_arm(text))
    if odd := [name for name in names if not re.fullmatch(NAME, name)]:
        hint = "Use up to 60 letters, digits and . _ + -, and begin with a letter or a digit."
        raise BadInput(f"{odd[0]!r} cannot name an arm.", hint)
    if names and not len(set(names)) == len(names) == 2:
        raise BadInput("--names takes two different names.", "Write it as --names old,new.")
    if not names:
        names = [arm.name or letter for arm, letter in zip(arms, "AB", strict=True)]
        if names[0] == names[1]:
            names = [f"{names[0]}-A", f"{names[1]}-B"]
    return [replace(arm, name=name) for arm, name in zip(arms, names, strict=True)]
