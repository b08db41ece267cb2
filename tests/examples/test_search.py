import re
import subprocess
import sys

import numpy as np
import pytest

from examples import search
from tests.support.programs import ROOT, environment_for, without_drivers_notes


def plain_counts(words, *contents):
    def occurrences(word, data):
        return len(re.findall(b"(?=" + re.escape(word.encode()) + b")", data))

    return {word: sum(occurrences(word, data) for data in contents) for word in words}


@pytest.fixture
def counts(s, tmp_path):
    def run(words, *contents, **options):
        paths = [tmp_path / str(index) for index in range(len(contents))]
        for path, data in zip(paths, contents, strict=True):
            path.write_bytes(data)
        return search.search(s, words, paths, **options)[0]

    return run


def command(*arguments, device=None):
    return subprocess.run(
        [sys.executable, ROOT / "examples/search.py", *arguments],
        env=environment_for(device),
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("chunk", [255, 1000, 1 << 20])
def test_counts_match_plain_python_across_spans_and_chunks(counts, chunk):
    random = np.random.default_rng(chunk)
    files = [random.choice(list(b"ab"), size).astype(np.uint8).tobytes() for size in (3000, 1001)]
    words = ["a", "aa", "aba", "abab", "bab", "bbbbb", "c", files[0][700:1300].decode()]
    assert counts(words, *files, chunk=chunk) == plain_counts(words, *files)


def test_a_word_may_be_longer_than_a_chunk(counts):
    assert counts(["aaaaaaa", "a"], b"a" * 20, chunk=2) == {"aaaaaaa": 14, "a": 20}


def test_words_of_one_byte_carry_nothing_over(counts):
    assert counts(["a"], b"banana", chunk=2) == {"a": 3}


def test_a_word_does_not_span_two_files(counts):
    assert counts(["ab"], b"a", b"", b"bab") == {"ab": 1}


def test_a_repeated_word_counts_once(counts):
    assert counts(["he", "she", "he"], b"she sells shells") == {"he": 2, "she": 2}


def test_binary_files_are_searched_as_they_are(counts):
    data = bytes(range(256)) * 3 + "é".encode()
    assert counts(["ABC", "\x00\x01", "é"], data, chunk=100) == {"ABC": 3, "\x00\x01": 3, "é": 1}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_unicode_files_give_the_same_counts(counts, encoding):
    data = "\ufeffcafé 日本語 🙂\r\n日本 cafe".encode(encoding)
    expected = {"café": 1, "日本": 2, "🙂\r": 1}
    assert counts(list(expected), data, chunk=5) == expected


def test_another_encoding_can_be_named(counts):
    assert counts(["café"], "un café".encode("cp1252"), encoding="cp1252") == {"café": 1}


def test_the_command_prints_counts_throughput_and_statistics(device, tmp_path):
    (tmp_path / "text").write_text("to be or not to be")
    result = command("be", "o", "--in", tmp_path / "text", device=device)
    assert (result.returncode, without_drivers_notes(result.stderr)) == (0, "")
    assert result.stdout.split()[:4] == ["2", "'be'", "4", "'o'"]
    assert f"MB/s on {device}" in result.stdout
    assert "struct" in result.stdout.partition("After the session")[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["word", "--in", "no-such-file"], "No such file or directory: 'no-such-file'"),
        (["word", "--in", ROOT], "Is a directory"),
        (["", "--in", __file__], "a word cannot be empty"),
        (["word", "--in", __file__, "--encoding", "morse"], "unknown encoding: morse"),
    ],
    ids=["missing", "folder", "empty word", "encoding"],
)
def test_bad_input_gets_a_message(arguments, message):
    result = command(*arguments)
    assert result.returncode and not result.stdout
    assert message in result.stderr and "Traceback" not in result.stderr


def test_a_long_run_shows_its_progress_on_a_terminal(counts, monkeypatch, capsys):
    monkeypatch.setattr(search, "PATIENCE", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    counts(["a"], b"a" * 1000, chunk=250)
    assert re.findall(r"(\d+)%", capsys.readouterr().err) == ["25", "50", "75", "100"]
