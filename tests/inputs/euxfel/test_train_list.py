"""Train lists as people type and save them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vfs.inputs.euxfel.trains import LAST_ID, TrainSet, parse_file, parse_list, train_ranges

A, B = 2200000001, 2200000005


@pytest.mark.parametrize(
    ("text", "ranges"),
    [
        ("7", [(7, 7)]),
        ("3-5", [(3, 5)]),
        ("3:5", [(3, 4)]),
        (" 3 - 5 , 9 : 11,, 20;21 22, ", [(3, 5), (9, 10), (20, 20), (21, 21), (22, 22)]),
        ("3\N{EN DASH}5", [(3, 5)]),
        (":5,9:", [(0, 4), (9, LAST_ID)]),
        ("[3, 5]", [(3, 3), (5, 5)]),
        ("0-18446744073709551615", [(0, LAST_ID)]),
        ("0:18446744073709551616", [(0, LAST_ID)]),
        ("2200000001.0, 2.200000005000000000e+09", [(A, A), (B, B)]),
    ],
)
def test_typed(text, ranges):
    assert parse_list(text) == ranges


@pytest.mark.parametrize(
    "text",
    [
        *("2.2E+09", "2.20000E+09", "1e4", "10.000", "1.5", "-5", "5-3", "10000-05", "1:9:2"),
        *("1-2-3", "abc", "0x10", "1_000", "18446744073709551616", "9" * 5000, "[1 ... 9]", "²"),
    ],
)
def test_never_guessed(text):
    with pytest.raises(ValueError, match=r"train ID|ends before|limit"):
        parse_list(text)


SAVED = [
    f"{A}\n{B}",
    f"\n# good ones, from run 42\n{A}  # first\n\n{B},\n",
    f"Train ID\n{A}\n{B}\n",
    f"Good trains, café run 0042\ntrainId\n{A}\n{B}\n",
    f"{A}, {B}\n",
    f'"trainId"\n"{A}"\n"{B}"\n',
    f"trainId,time,suspect\n{A},2023-11-14T22:13:20Z,0\n{B},NaN,1\n",
    f'trainId,note\n{A},"two\n7,lines"\n{B},x\n,\n',
    f"#trainId\tvalue\n{A}\t7\n{B}\t8\n",
    f"sep=;\nenergy;train_id\n1,5;{A}\n2,5;{B}\n",
    f",trainId\n0,{A}\n1,{B}\n",
    f"ratio,trainId\n#DIV/0!,{A}\n#2.5,7\n#N/A,{B}\n",
    f"x  trainId\n3  {A}\n4  {B}\n",
]


@pytest.mark.parametrize("text", SAVED)
def test_saved(text):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"):
        for line_end in ("\n", "\r\n", "\r"):
            assert parse_file(text.replace("\n", line_end).encode(encoding)) == [(A, A), (B, B)]


@pytest.mark.parametrize("comment", ["±", "€", "Größe ÄÖÜ", "°°", "样品", "───", "λ → 1.3 Å"])
def test_no_comment_changes_how_a_short_list_is_read(comment):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252"):
        for end in ("", "\n", "\r\n"):
            saved = f"# {comment}\n10000\N{EN DASH}10005{end}".encode(encoding, "replace")
            assert parse_file(saved) == [(10000, 10005)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"trainId\n{A}\n2.2E+09\n", r"line 3: 2\.2E\+09"),
        (f"l200000001\n{B}\n", "line 1"),
        (f"{A}\nstop\n", "line 2"),
        (f"start,end\n{A},{B}\n", "no column is named trainId"),
        (f"trainId,tid\n{A},{B}\n", "several columns"),
        (f"energy,trainId\n1,5,{A}\n", "line 2: 3 cells"),
        ('trainId,x\n"2,200,000,001",1\n', "line 2"),
        ('trainId\n"2,200,000,001"\n', "line 2"),
        ("trainId\n2,200,000,001\n", "line 2"),
        ("trainId\n2 200 000 001\n", "line 2"),
        ("trainId\n# none\n", "no train"),
        ("", "no train"),
        ("PK\x03\x04\0\0", "not a text file"),
    ],
)
def test_flawed_file(text, message):
    with pytest.raises(ValueError, match=message):
        parse_file(text.encode())


IDS = st.integers(1, 30) | st.integers(LAST_ID - 30, LAST_ID)


@given(st.lists(st.tuples(IDS, IDS), max_size=6), st.lists(IDS, max_size=20), IDS, IDS)
def test_sets_hold_what_their_ranges_do(ranges, ids, low, high):
    trains = TrainSet(ranges)
    array = np.array(ids, "u8")
    assert trains.contains(array).tolist() == [any(a <= i <= b for a, b in ranges) for i in ids]
    low, high = sorted((low, high))
    assert trains.touches(low, high) == any(max(a, low) <= min(b, high) for a, b in ranges)
    assert [i for a, b in train_ranges(array) for i in range(a, b + 1)] == sorted(set(ids))
