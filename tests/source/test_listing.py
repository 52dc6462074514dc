import os

import pytest

from offkilter import OffkilterError, files
from offkilter.source import listing
from offkilter.source.listing import list_files

DATA = ["a.csv", "b[1].csv", "day=1/c.parquet", "sub/deep/d.csv"]
CLUTTER = ["_SUCCESS", ".a.csv.crc", "~$book.xlsx", "README.md", "LICENCE", "_temporary/0/e.csv", "f.csv.part"]


@pytest.fixture(params=["local", "s3"])
def root(request, tmp_path):
    root = f"{tmp_path if request.param == 'local' else request.getfixturevalue('aws')}/exports [2025]"
    for name in DATA + CLUTTER:
        files.write(f"{root}/{name}", b"x")
    return root


@pytest.mark.parametrize(
    ("path", "names"),
    [
        ("", DATA),
        ("/*.csv", DATA[:2]),
        ("/**/*.csv", [*DATA[:2], DATA[3]]),
        ("/day=*", [DATA[2]]),
        ("/b[1].csv", [DATA[1]]),
    ],
)
def test_a_path_names_its_data_files_only(root, path, names):
    assert [file.uri.removeprefix(f"{root}/") for file in list_files(root + path)] == names


def test_nothing_there_and_too_much_there_are_refused(root, monkeypatch):
    with pytest.raises(OffkilterError, match="there are no data files at"):
        list_files(f"{root}/missing")
    monkeypatch.setattr(listing, "MAX_FILES", 3)
    with pytest.raises(OffkilterError, match="more than 3 files"):
        list_files(root)


def test_a_file_has_its_modification_time(tmp_path):
    (tmp_path / "a.csv").write_text("a")
    os.utime(tmp_path / "a.csv", (1e9, 1e9))
    assert [file.modified for path in (tmp_path, tmp_path / "a.csv") for file in list_files(str(path))] == [1e9, 1e9]
