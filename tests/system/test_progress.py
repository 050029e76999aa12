import sys

from vllm_fork.progress import Bar


def test_a_terminal_gets_a_bar_and_a_log_gets_a_line(capsys, monkeypatch):
    with Bar("Downloading \x1b[2J", 2_000_000, in_bytes=True) as bar:
        bar.show(1)
    assert capsys.readouterr().err == "Downloading \\x1b[2J\n"

    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    Bar("Downloading", 2_000_000, in_bytes=True).show(500_000)
    assert capsys.readouterr().err == "\r\033[KDownloading [######------------------] 500.0 kB of 2.0 MB"


def test_verbose_logs_git_commands_to_stderr_without_logins(fork, run):
    fork.start({"vllm/a.py": "a = 1\n"})
    assert fork("status").err == ""
    for result in (fork("-v", "status", "--json"), fork("status", "--json", "-v")):
        assert " status --porcelain" in result.err
        assert result.json["topics"] == []
    refused = run("-v", "-C", fork.root / "other", "init", "v1", "--upstream", "file://me:secret@/nowhere")
    assert refused.code != 0
    assert "secret" not in refused.err
