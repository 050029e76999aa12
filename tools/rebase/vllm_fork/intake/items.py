"""What an import is asked to take in: each patch and each overlay, read and named, before any is placed."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from vllm_fork.errors import BadInput
from vllm_fork.git.diff import BadPatch, FilePatch
from vllm_fork.intake.bases import NOTHING_DONE
from vllm_fork.intake.inputs import Overlay
from vllm_fork.intake.mail import MailPatch, read_letters
from vllm_fork.intake.messages import message_of, stable_stem
from vllm_fork.intake.scripts import edits_by_anchor, script_hint
from vllm_fork.progress import first_of, note
from vllm_fork.series.topic import name_from, trailer_values, with_trailer
from vllm_fork.system.files import read_bytes


class ImportItem(msgspec.Struct, frozen=True):
    """It has either `patch` or `overlay`."""

    path: Path
    number: int  # Its place in a mailbox.
    label: str
    author: str
    message: str
    patch: list[FilePatch] = []
    overlay: dict[str, Path] = {}

    @property
    def key(self) -> str:
        """It is the same from any working directory."""
        return f"{self.path.resolve()}#{self.number}"

    @property
    def name(self) -> str:
        return trailer_values(self.message, "Topic")[0]

    @property
    def file_names(self) -> set[str]:
        """Without their folders, which depend on where the patch was made."""
        paths = [*self.overlay, *(file.name for file in self.patch)]
        return {path.replace("\\", "/").rpartition("/")[2] for path in paths}


def _mails(file: Path) -> list[MailPatch]:
    try:
        return read_letters(read_bytes(file))
    except BadPatch as fault:
        raise BadInput(f"{file} {fault}.", f"{NOTHING_DONE} Fix the patch, or pass --skip-bad.") from None


def _patches(file: Path, user: str) -> Iterator[ImportItem]:
    mails = _mails(file)
    is_mailbox = len(mails) > 1
    for number, mail in enumerate(mails, 1):
        label = f"{file} (patch {number})" if is_mailbox else str(file)
        if mail.diff.left_out:
            note(f"{label} mentions {first_of(mail.diff.left_out)} without its text. Use `diff -N`.")
        if mail.diff.files:
            yield ImportItem(
                file,
                number,
                label,
                mail.author(user),
                message_of(mail, file),
                mail.diff.files,
            )
        elif mail.has_subject and (is_mailbox or "cover-letter" in file.name):
            note(f"{label} has no diff, so it is left out.")
        elif edits_by_anchor(file):
            raise BadInput(f"{label} is a script that edits files.", f"{NOTHING_DONE} {script_hint(file)}")
        else:
            hint = "Give a unified diff or a mail. For whole files, use --overlay."
            raise BadInput(f"{label} holds no diff.", f"{NOTHING_DONE} {hint}")


def items_of(source: Path | Overlay, user: str) -> list[ImportItem]:
    """`user` is the author of what names none."""
    if isinstance(source, Path):
        return list(_patches(source, user))
    folder_name = source.path.resolve().name
    name = name_from(stable_stem(folder_name))
    message = with_trailer(f"Take in the overlay {folder_name}\n", "Topic", name)
    return [ImportItem(source.path, 1, str(source.path), user, message, overlay=source.files)]
