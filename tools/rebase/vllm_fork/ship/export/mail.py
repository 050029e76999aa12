"""A topic's commit as upstream wants it, and as a patch that a plain `git am` takes."""

import base64
import re

from vllm_fork.errors import BadInput
from vllm_fork.git.objects import Commit, Store, to_bytes, to_text
from vllm_fork.git.repo import Repo
from vllm_fork.series.topic import FORK_TRAILERS, Topic, without_trailers

_TAGS = re.compile(r"((?:\[[^][]+\]\s*)*)(.*)")
# `git am` ends the message at such a line, or begins another mail.
_ENDS_MESSAGE = re.compile(r"^(?=---|diff -|Index: |From .*\d:\d\d)", re.MULTILINE)
_MIME_HEADER = re.compile(rb"(?m)^(MIME-Version|Content-[\w-]+): .*\n")
_MIME = b"MIME-Version: 1.0\nContent-Type: text/plain; charset=UTF-8\nContent-Transfer-Encoding: %s\n\n"
_ENDS_IN_TRAILER = re.compile(r"\n[\w-]+-by: .*\Z", re.IGNORECASE)


def title_of(topic: Topic) -> str:
    """Upstream wants a tag such as [Bugfix] before every title."""
    match = _TAGS.fullmatch(" ".join(topic.subject.split()))
    assert match
    leading, text = match.groups()
    tags = [tag for tag in re.findall(r"\[[^][]+\]", leading) if not re.match(r"\[PATCH\b", tag)]
    if not tags:
        is_fix = topic.tests or re.search(r"(?i)\bfix", text)
        tags = ["[Bugfix]" if is_fix else "[Misc]"]
    return f"{''.join(tags)} {text or topic.name}"


def body_of(topic: Topic) -> str:
    body = without_trailers(topic.message, FORK_TRAILERS).partition("\n")[2]
    return re.sub(r"\n{3,}", "\n\n", body).strip("\n")


def message_of(topic: Topic, signer: str | None) -> str:
    text = f"{title_of(topic)}\n\n{_ENDS_MESSAGE.sub(' ', body_of(topic))}".rstrip()
    sign_off = f"Signed-off-by: {signer}"
    if signer and sign_off not in text.split("\n"):
        if not _ENDS_IN_TRAILER.search(text):
            text += "\n"  # Trailers are a paragraph of their own.
        text += f"\n{sign_off}"
    return f"{text}\n"


def signer_in(repos: list[Repo]) -> str:
    """The caller as git knows them. One that git would only guess, from the host's name, is refused."""
    with_own = [repo for repo in repos if repo.call("config", "--local", "user.email").returncode == 0]
    repo = (with_own or repos)[0]
    done = repo.call("-c", "user.useConfigOnly=true", "var", "GIT_COMMITTER_IDENT", as_user=True)
    if done.returncode or b"<>" in done.stdout:
        raise BadInput(
            "--signoff needs your name and address, and git has none for you.",
            "Set user.name and user.email with `git config --global`.",
        )
    return to_text(done.stdout).rpartition(">")[0] + ">"


def mail_of(repo: Repo, commit: str, title: str, number: int, total: int) -> bytes:
    prefix = f"PATCH {number}/{total}" if total > 1 else "PATCH"
    options = ("--stdout", "--binary", "--full-index", "--no-signature", f"--subject-prefix={prefix}")
    head, _, body = repo.run("format-patch", *options, "-1", commit).partition(b"\n\n")
    # `git am` strips every [Tag] from a subject. Told that there is none, it takes the next line as it is.
    body = b"Subject:\n\n" + to_bytes(title) + b"\n\n" + body
    head = _MIME_HEADER.sub(b"", head + b"\n")
    if b"\r\n" in body:  # It would strip the CRs too.
        return head + _MIME % b"base64" + base64.encodebytes(body)
    return head + _MIME % b"8bit" + body


def patch_name(number: int, topic: Topic) -> str:
    return f"{number:04}-{topic.name}.patch"


def plain_mail(store: Store, topic: Topic, number: int, total: int) -> bytes:
    """The topic as it is in the fork, trailers and all."""
    body = topic.message.partition("\n")[2]
    message = f"{topic.subject}\n\n{_ENDS_MESSAGE.sub(' ', body.lstrip())}"
    tree = store.tree_of(topic.commit)
    commit = store.write_commit(Commit(tree.oid, (topic.parent,), topic.author, message))
    store.flush()
    return mail_of(store.repo, commit, topic.subject, number, total)
