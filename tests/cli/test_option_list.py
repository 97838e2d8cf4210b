"""The text after -o, and the fstab line that holds it."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vfs.base.errors import UsageError
from vfs.base.options import OPTIONS, Options, parse_options
from vfs.cli.flags import join_option_list, local_input, options_from, split_option_list
from vfs.cli.fstab import fstab_line


def options(text):
    return options_from(split_option_list(text))


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ('select="a,b",select=c\\,d,select=e\\054f', Options(select=("a,b", "c,d", "e,f"))),
        ('select=5"', Options(select=('5"',))),
        (r"select=a\b\\c", Options(select=(r"a\b\c",))),
        ("trains=1-3,7:9,no_cache", Options(trains=("1-3", "7:9"), no_cache=True)),
        ("list=whole,trains,rw", Options(list=("whole", "trains"))),
        ("alias=a=B/c,,user=alice,X-mount.mkdir", Options(alias=("a=B/c",))),
        ("format=npy,shape.txt,.TIFF,ro", Options(format=("npy", "shape.txt", "tif"))),
        ("ro,scratch=/s,rw", Options(scratch="/s")),
        ("vers=4,format=npy,nolock,sloppy", Options(format=("npy",))),
    ],
)
def test_lists_as_people_write_them(text, wanted):
    assert options(text) == wanted


def test_sloppy_still_checks_the_values_of_known_options():
    with pytest.raises(UsageError, match="memory"):
        options("sloppy,memory=lots")


@given(st.lists(st.binary(max_size=8).map(os.fsdecode) | st.text(',"\\=0154 \n'), max_size=4))
def test_any_value_comes_back(values):
    settings = [("select", value) for value in values]
    assert split_option_list(join_option_list(settings)) == settings


def test_every_option_comes_back_from_an_fstab_line():
    examples = {"format": "npy,tif", "list": "whole", "memory": "2G", "trains": "1-5,9"}
    examples |= {"pulses": "0:8:2,11", "distance": "0.12", "photon_energy": "9300"}
    examples |= {"with": "dark=/r0041", "overlaps": "name"}
    by_metavar = {
        "NUMBERS": "3-4",
        None: None,
        "N": "10",
        "SECONDS": "100",
        "DIR": "/d",
        "FILE": "/f",
    }
    settings = [(n, examples.get(n) or by_metavar.get(o.metavar, "x")) for n, o in OPTIONS.items()]
    listed = fstab_line("/in", "/mnt", settings).split(" ")[3]
    assert {name for name, _ in split_option_list(listed)} > {*OPTIONS, "_netdev", "nofail"}
    assert options(listed) == parse_options(settings)


def test_an_fstab_line_waits_for_each_file_that_an_option_names():
    files = [("geometry", "/g"), ("aliases", "/a"), ("trains", "@/t"), ("with", "d=/d")]
    listed = split_option_list(fstab_line("/in", "/mnt", files).split(" ")[3])
    awaited = [path for name, path in listed if name == "x-systemd.requires-mounts-for"]
    assert awaited == ["/in", "/t", "/a", "/g", "/d"]


def test_a_local_directory_may_look_like_a_host(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match="mount that filesystem first"):
        local_input("day:/r0001")
    os.mkdir("day:")
    assert local_input("day:/r0001") == "day:/r0001"
