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
