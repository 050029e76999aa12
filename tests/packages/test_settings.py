import pytest

from vllm_fork.errors import BadInput
from vllm_fork.packages import config
from vllm_fork.packages.settings import PYPI, IndexSettings
from vllm_fork.packages.uv import uv_environment


@pytest.fixture
def configure(index, monkeypatch, tmp_path):
    """Writes files and sets variables, then gives the hosts that would be asked, in order."""
    for name in ("PIP_INDEX_URL", "PIP_CONFIG_FILE", "UV_NO_CONFIG"):
        monkeypatch.delenv(name)

    monkeypatch.setattr(config, "ETC", tmp_path / "etc")

    def apply(files=(), **variables):
        for name, text in dict(files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        for name, text in variables.items():
            monkeypatch.setenv(name, text)
        urls = [location.url for location in IndexSettings.read().locations]
        return [url[8:].removesuffix(".test") for url in urls if url.endswith(".test") or url == PYPI]

    return apply


def pip(host, section="global"):
    return f"[{section}]\nindex-url = https://{host}.test/\n"


def test_each_stronger_place_replaces_the_default_index(configure):
    assert configure({"system/uv/uv.toml": 'index-url = "https://a.test"'}) == ["a"]
    assert configure({"home/.config/uv/uv.toml": '[pip]\nindex-url = "https://b.test"'}) == ["b"]
    assert configure({"pyproject.toml": '[[tool.uv.index]]\nurl = "https://c.test"\ndefault = true'}) == ["c"]
    assert configure({"etc/pip.conf": pip("system")}) == ["system"]
    assert configure({"home/.pip/pip.conf": pip("d")}) == ["d"]
    assert configure({"home/.config/pip/pip.conf": pip("e")}) == ["e"]
    assert configure({"named.conf": pip("f", "install") + pip("x")}, PIP_CONFIG_FILE="named.conf") == ["f"]
    assert configure(UV_INDEX_URL="https://g.test") == ["g"]
    assert configure(UV_DEFAULT_INDEX="https://h.test") == ["h"]
    assert configure(PIP_INDEX_URL="https://i.test") == ["i"]


def test_extra_indexes(configure):
    files = {
        "home/.config/pip/pip.conf": pip("main") + "extra_index_url =\n  https://a.test\n  https://b.test\n",
        "uv.toml": '[[index]]\nurl = "https://c.test"\n[[index]]\nurl = "https://x.test"\nexplicit = true\n',
    }
    assert configure(files) == ["c", "a", "b", "main"]
    assert configure(PIP_EXTRA_INDEX_URL="https://d.test", UV_INDEX="e=https://e.test") == [
        "e",
        "c",
        "d",
        "main",
    ]
    assert configure(PIP_NO_INDEX="true") == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_people_save_them(configure, encoding):
    files = {
        "home/.pip/pip.conf": f"# caf\u00e9\n\n{pip('a')}",
        "uv.toml": 'extra-index-url = ["https://b.test"]\n',
    }
    assert configure({name: text.replace("\n", "\r\n").encode(encoding) for name, text in files.items()}) == [
        "b",
        "a",
    ]


def test_quotes_and_trailing_comments_are_not_part_of_a_url(configure):
    text = "[global]\nindex-url = \"https://a.test\"  # ours\nextra-index-url = 'https://b.test' ; theirs\n"
    assert configure({"home/.pip/pip.conf": text}) == ["b", "a"]


@pytest.mark.parametrize("name", ["home/.pip/pip.conf", "uv.toml"])
@pytest.mark.parametrize("head", ["", "[global]\n"])
def test_a_broken_file_is_named_and_not_quoted(configure, name, head):
    with pytest.raises(BadInput, match=rf"{name} is not valid.*line \d") as caught:
        configure({name: f"{head}s3cret\n"})
    assert "s3cret" not in caught.value.message


def test_a_named_index_is_the_only_one_and_keeps_its_configured_login(configure):
    configure(PIP_EXTRA_INDEX_URL="https://me:pw@a.test https://b.test")
    assert [(at.url, at.login) for at in IndexSettings.read("https://a.test/").locations] == [
        ("https://a.test", ("me", "pw"))
    ]


def test_uv_is_told_what_pip_was(configure):
    more = "extra-index-url = file:///no/such/folder https://me:p%40@b.test\n"
    more += "cert = /ca.pem\ntrusted-host = b.test\n"
    configure({"home/.config/pip/pip.conf": pip("a") + more})
    told = uv_environment()
    assert told["UV_INDEX"] == "https://me:p%40@b.test"
    assert told["UV_DEFAULT_INDEX"] == "https://a.test"
    assert told["UV_INDEX_STRATEGY"] == "unsafe-best-match"
    assert (told["SSL_CERT_FILE"], told["UV_INSECURE_HOST"]) == ("/ca.pem", "b.test")
