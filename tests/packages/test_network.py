import hashlib
import json
import random
import shutil
import subprocess
from urllib.parse import quote

import pytest

from vllm_fork.errors import BadInput, CannotRun
from vllm_fork.upstream.archives import ArchiveSource

CONTENT = random.Random(0).randbytes(50_000)
PASSWORD = "s3cr@t/:"


@pytest.fixture(autouse=True)
def archive(index):
    return index.publish("1.0.0", {"data": CONTENT})


def fetched():
    source = ArchiveSource()
    return source.fetch(source.resolve("1.0.0")).tree.read("data") == CONTENT


def with_login(url, password=PASSWORD):
    return url.replace("://", f"://me:{quote(password, safe='')}@")


@pytest.mark.parametrize("ranges", [True, False])
def test_cuts_and_server_errors_are_retried(serve, ranges):
    server = serve(ranges=ranges)
    server.faults = {"/vllm/": [503], ".tar.gz": ["cut", "cut"]}
    assert fetched()
    assert server.requests[-1][1]["Range"].startswith("bytes=")


def test_a_download_that_is_always_cut_keeps_nothing(serve, leftovers, monkeypatch):
    monkeypatch.setenv("PIP_RETRIES", "1")
    serve().faults = {".tar.gz": ["cut"] * 2}
    with pytest.raises(CannotRun, match="was truncated"):
        fetched()
    assert leftovers() == []


def test_no_network_is_not_waited_for(serve, capsys):
    serve().stop()
    with pytest.raises(CannotRun, match="refused"):
        fetched()
    assert "Trying again" not in capsys.readouterr().err


def test_a_json_page(index, archive, serve):
    file = {
        "url": f"/files/{archive.name}",
        "hashes": {"sha256": hashlib.sha256(archive.read_bytes()).hexdigest()},
    }
    yanked = {"url": "vllm-2.0.0.tar.gz", "hashes": {}, "yanked": "a reason"}
    (index.folder / "simple/vllm/index.html").write_text(json.dumps({"files": [file, yanked]}))
    serve()
    assert ArchiveSource().resolve("latest").sha256 == file["hashes"]["sha256"]
    assert fetched()


@pytest.mark.parametrize(
    "page", ['{"files": 3}', "{", '{"files": [{"url": 1}]}', "<a href='http://['>", "\0"]
)
def test_a_page_that_is_no_index(index, serve, page):
    (index.folder / "simple/vllm/index.html").write_text(page)
    serve()
    with pytest.raises(CannotRun, match=r"not a package index|No index has vllm"):
        fetched()


def test_links_are_relative_to_where_a_redirect_ends(index, archive, serve):
    (index.folder / "files/index.html").write_text(f"<A HREF='{archive.name}?a=1&amp;b=2'>x</A>")
    server = serve()
    server.faults = {"/vllm/": ["/files/"]}
    assert fetched()
    assert server.requests[-1][0] == f"/files/{archive.name}?a=1&b=2"


def test_a_remote_page_cannot_name_a_local_file(index, archive, serve):
    server = serve()
    server.faults = {".tar.gz": [archive.as_uri()]}
    with pytest.raises(CannotRun, match="not valid http"):
        fetched()
    (index.folder / "simple/vllm/index.html").write_text(f'<a href="{archive.as_uri()}">x</a>')
    with pytest.raises(CannotRun, match="No index has vllm"):
        fetched()


@pytest.mark.parametrize("place", ["url", "netrc", "uv"])
def test_credentials_reach_the_index_and_no_other_host(archive, serve, monkeypatch, tmp_path, capsys, place):
    server, mirror = serve(login=f"me:{PASSWORD}"), serve(configure=False)
    server.faults = {".tar.gz": [f"http://localhost:{mirror.server_port}/files/{archive.name}"]}
    if place == "url":
        monkeypatch.setenv("PIP_INDEX_URL", with_login(server.url))
    elif place == "netrc":
        (tmp_path / "home/.netrc").write_text(f"default login me password {PASSWORD}\n")
    else:
        monkeypatch.delenv("PIP_INDEX_URL")
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"our-own={server.url}")
        monkeypatch.setenv("UV_INDEX_OUR_OWN_USERNAME", "me")
        monkeypatch.setenv("UV_INDEX_OUR_OWN_PASSWORD", PASSWORD)
    assert fetched()
    assert [headers["Authorization"] for _, headers in mirror.requests] == [None]
    assert "s3cr" not in capsys.readouterr().err
    assert not any(b"s3cr" in path.read_bytes() for path in (tmp_path / "cache").rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "url", ["{login}", "http://me:s3cr/t@127.0.0.1/", "me:s3cret@127.0.0.1", "{plain}?k=s3cret"]
)
def test_errors_never_show_a_password(serve, monkeypatch, url):
    server = serve(login="me:other")
    monkeypatch.setenv("PIP_INDEX_URL", url.format(login=with_login(server.url), plain=server.url))
    with pytest.raises((CannotRun, BadInput), match=r"401|not a valid") as caught:
        fetched()
    assert "s3cr" not in caught.value.message + caught.value.hint


@pytest.mark.parametrize("variable", ["PIP_PROXY", "http_proxy"])
def test_a_proxy_is_used(serve, monkeypatch, variable):
    server, proxy = serve(), serve(configure=False)
    monkeypatch.setenv(variable, proxy.root)
    assert fetched()
    assert (proxy.requests[0][0], server.requests) == (f"{server.url}/vllm/", [])


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    path = tmp_path_factory.mktemp("tls") / "both.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout -"
    path.write_bytes(subprocess.check_output([*request.split(), "-addext", "subjectAltName=IP:127.0.0.1"]))
    return path


@pytest.mark.parametrize("variable", ["PIP_CERT", "SSL_CERT_FILE", "PIP_TRUSTED_HOST", "UV_INSECURE_HOST"])
def test_a_private_certificate_needs_the_users_word(serve, certificate, monkeypatch, variable):
    serve(certificate=certificate)
    with pytest.raises(CannotRun, match="not trusted"):
        fetched()
    monkeypatch.setenv(variable, "127.0.0.1" if variable.endswith("HOST") else str(certificate))
    assert fetched()


def test_a_dead_extra_index_is_passed_over_but_never_taken_for_an_answer(serve, monkeypatch):
    dead = serve(configure=False)
    dead.stop()
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{dead.url} file:///no/such/folder")
    assert fetched()
    with pytest.raises(CannotRun, match="refused"):
        ArchiveSource().resolve("2.0.0")


def test_a_plain_folder_with_no_index(archive, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    with pytest.raises(CannotRun, match="no-index is set"):
        fetched()
    monkeypatch.setenv("PIP_FIND_LINKS", str(archive.parent))
    assert fetched()
