"""The smallest run that shows whether a mount gives the right bytes."""

from tests.support.runs import Key, Source, expected, write_run

SOURCE = Source("SA1/XGM/MAIN", [Key("flux.value", "i4")])
TRAINS = range(10000, 10004)
FILE = "SA1/XGM/MAIN/flux.value/10002.txt"
TEXT = f"{expected(SOURCE, 'flux.value', 10002)[0]}\n"


def write_small_run(directory):
    write_run(directory, [SOURCE], TRAINS)
    return directory


def assert_one_line(result, status, *words):
    assert result.returncode == status, result.stderr
    assert result.stdout == ""
    assert result.stderr.startswith("runfs: ")
    assert result.stderr.count("\n") == 1, result.stderr
    for word in words:
        assert str(word) in result.stderr
