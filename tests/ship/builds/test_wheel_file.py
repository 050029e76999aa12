import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.buildable import contents
from vllm_fork.errors import CannotRun
from vllm_fork.ship import wheel_file
from vllm_fork.ship.wheel_file import Member

NAME = "vllm-2-py3-none-any.whl"
FILES = st.dictionaries(st.text('aé,"= ', min_size=1, max_size=2).map("vllm/{}".format), st.binary())


@settings(max_examples=50)
@given(old=FILES, new=FILES)
def test_a_written_wheel_holds_the_new_files_over_the_taken_ones(index, tmp_path, old, new):
    members = {name: Member(data) for name, data in new.items()}
    with wheel_file.reading(index.publish_wheel("1", {})) as empty:
        wheel_file.write(tmp_path / "vllm-1-a-b-c.whl", {n: Member(d) for n, d in old.items()}, {}, empty, [])
    with wheel_file.reading(tmp_path / "vllm-1-a-b-c.whl") as donor:
        wheel_file.write(tmp_path / NAME, members, {}, donor, donor.payload)
    assert {n: data for n, data in contents(tmp_path / NAME).items() if n[:5] == "vllm/"} == old | new
    assert wheel_file.faults(tmp_path / NAME, members, old) == []


def test_the_check_finds_each_fault(index, tmp_path):
    wheel = index.publish_wheel("2", {"vllm/a.py": "old"}, tag="py2-none-any").rename(tmp_path / NAME)
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr("vllm/unlisted.py", "")
    assert wheel_file.faults(wheel, {"vllm/a.py": Member(b"new")}, ["vllm/_C.so"]) == [
        "vllm/_C.so is missing",
        "its tags differ from its name",
        "vllm/a.py differs from the engine's",
        "vllm/unlisted.py does not match its hash in RECORD",
    ]


def test_what_is_no_wheel_is_refused(tmp_path):
    zipfile.ZipFile(tmp_path / NAME, "w").close()
    with pytest.raises(CannotRun, match="RECORD is missing"):
        wheel_file.faults(tmp_path / NAME, {}, [])
