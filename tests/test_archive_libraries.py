"""The archive's native libraries, against what EMR's Amazon Linux 2023 has: glibc 2.34, and GCC 11's run-time."""

import io
import platform
import re
import shutil
import subprocess
import tarfile
import zipfile
from dataclasses import dataclass
from pathlib import PurePosixPath

import pytest

from offkilter import OffkilterError
from offkilter.archive import THIS_PYTHON, Archive
from offkilter.cache import cached
from tests.packages import installed

# The libraries that every installation has, and the newest version of each family of their symbols.
_SYSTEM = re.compile(r"(lib(c|m|dl|rt|util|pthread|gcc_s|stdc\+\+|z)|ld-linux-(x86-64|aarch64))\.so\.\d")
_NEWEST = {"GLIBC": (2, 34), "GLIBCXX": (3, 4, 29), "CXXABI": (1, 3, 13), "GCC": (11, 0), "ZLIB": (1, 2, 9)}
_MACHINES = {"x86_64": "EM_X86_64", "aarch64": "EM_AARCH64"}


@dataclass
class Library:
    machine: str
    needs: dict  # by library, the versions of its symbols that are needed
    defines: set


def read_library(content):
    from elftools.elf.elffile import ELFFile

    elf = ELFFile(io.BytesIO(content))
    library = Library(elf["e_machine"], {}, set())
    for section in elf.iter_sections("SHT_DYNAMIC"):
        library.needs |= {tag.needed: set() for tag in section.iter_tags("DT_NEEDED")}
    for section in elf.iter_sections("SHT_GNU_verneed"):
        library.needs |= {need.name: {each.name for each in versions} for need, versions in section.iter_versions()}
    for section in elf.iter_sections("SHT_GNU_verdef"):
        library.defines |= {next(names).name for _, names in section.iter_versions()}
    return library


@pytest.fixture
def libraries_of(monkeypatch):
    monkeypatch.syspath_prepend(installed("pyelftools==0.33"))

    def read(archive):
        found = {}
        with tarfile.open(archive.build(), "r:gz") as tar:
            for member in tar:
                if member.isfile() and (content := tar.extractfile(member).read()).startswith(b"\x7fELF"):
                    found[member.name] = read_library(content)
        return found

    return read


def is_on_the_nodes(version):
    family, _, number = version.rpartition("_")
    return family in _NEWEST and tuple(map(int, number.split("."))) <= _NEWEST[family]


def unmet(libraries):
    """What each library needs that neither the archive nor the system has."""
    shipped = {PurePosixPath(path).name: library for path, library in libraries.items()}
    for path, library in libraries.items():
        for name, versions in library.needs.items():
            if name in shipped:
                yield from ((path, version) for version in versions - shipped[name].defines)
            elif _SYSTEM.fullmatch(name):
                yield from ((path, version) for version in versions if not is_on_the_nodes(version))
            else:
                yield path, name


def _targets():
    for python in ("3.11", "3.12", "3.13"):
        for cpu in _MACHINES:  # other tests build this machine's archive anyway
            is_here = (python, cpu) == (THIS_PYTHON, platform.machine())
            yield pytest.param(python, cpu, marks=() if is_here else pytest.mark.slow)


@pytest.mark.parametrize(("python", "cpu"), list(_targets()))
def test_every_library_needs_only_what_the_nodes_or_the_archive_have(libraries_of, python, cpu):
    libraries = libraries_of(Archive(python, cpu))
    assert {each.machine for each in libraries.values()} == {_MACHINES[cpu]}
    assert list(unmet(libraries)) == []

    del libraries["native/libgomp.so.1"]
    libraries["new.so"] = Library(cpu, {"libc.so.6": {"GLIBC_2.34", "GLIBC_2.35"}}, set())
    assert set(unmet(libraries)) == {("lightgbm/lib/lib_lightgbm.so", "libgomp.so.1"), ("new.so", "GLIBC_2.35")}


def conda_environment(name, *packages):
    def create(draft):
        prefix = draft.with_name(f"{name}-files")  # an environment can't be moved
        subprocess.run(["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", *packages], check=True)
        draft.symlink_to(prefix)

    return cached(f"tests/{name}", create).resolve()


_LOAD_AND_TRAIN = """
import ctypes, os, pathlib, duckdb, lightgbm, numpy, pyarrow.parquet, scipy.linalg, sklearn.linear_model, xgboost
rows, labels = numpy.eye(30), numpy.arange(30)
lightgbm.train({"verbose": -1}, lightgbm.Dataset(rows, labels), 2)
xgboost.train({}, xgboost.DMatrix(rows, labels), 2)
sklearn.linear_model.Ridge().fit(rows, labels)
duckdb.from_arrow(pyarrow.table({"a": labels})).sum("a").fetchall()
for path in sorted(pathlib.Path("deps").resolve().rglob("*.so")):
    ctypes.CDLL(path, os.RTLD_NOW)
print(os.confstr("CS_GNU_LIBC_VERSION"))
print(*{line.split()[-1] for line in open("/proc/self/maps") if ".so" in line}, sep="\\n")
"""


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("micromamba"), reason="needs micromamba, on x86")
def test_they_load_and_train_on_that_glibc(tmp_path):
    system = conda_environment("glibc-2.34", "sysroot_linux-64=2.34", "libstdcxx-ng=11.4", "libgcc-ng=11.4")
    python = conda_environment("python-3.11", "python=3.11")  # this machine's own may need a newer glibc
    glibc, deps = system / "x86_64-conda-linux-gnu/sysroot/lib64", tmp_path / "deps"
    shutil.unpack_archive(Archive("3.11", "x86_64").build(), deps)
    # Named one by one, since that Python would look in its own folder first.
    preloaded = f"{system}/lib/libgcc_s.so.1:{system}/lib/libstdc++.so.6:{deps}/native/libgomp.so.1"
    loader = [glibc / "ld-linux-x86-64.so.2", "--inhibit-cache", "--library-path", glibc, "--preload", preloaded]
    command = [*loader, python / "bin/python3.11", "-s", "-c", _LOAD_AND_TRAIN]
    done = subprocess.run(command, cwd=tmp_path, env={"PYTHONPATH": deps}, capture_output=True, text=True)
    shutil.rmtree(deps)
    assert done.returncode == 0, done.stderr
    version, *loaded = done.stdout.splitlines()
    assert version == "glibc 2.34"
    assert [path for path in loaded if not path.startswith((str(system), str(python), str(deps)))] == []
    assert [PurePosixPath(path).name for path in loaded if "libstdc++" in path] == ["libstdc++.so.6.0.29"]


@pytest.fixture
def install_wheel_for(tmp_path, monkeypatch):
    """Installs `cluster.requirements: own==1`, from an index that has one wheel, for this platform."""

    def install(platform_tag):
        with zipfile.ZipFile(tmp_path / f"own-1-py3-none-{platform_tag}.whl", "w") as wheel:
            wheel.writestr("own-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: own\nVersion: 1\n")
            wheel.writestr("own-1.dist-info/WHEEL", f"Wheel-Version: 1.0\nTag: py3-none-{platform_tag}\n")
            wheel.writestr("own-1.dist-info/RECORD", "")
        Archive("3.11", "aarch64", ("own==1",), extras=()).install_wheels(tmp_path / "deps")

    (tmp_path / "pins.txt").touch()
    monkeypatch.setattr("offkilter.archive._PINS", tmp_path / "pins.txt")
    for name, value in {"UV_FIND_LINKS": str(tmp_path), "UV_OFFLINE": "1", "UV_NO_CACHE": "1"}.items():
        monkeypatch.setenv(name, value)
    return install


def test_a_requirement_for_a_newer_glibc_is_refused(install_wheel_for):
    with pytest.raises(OffkilterError, match="manylinux_2_35_aarch64"):
        install_wheel_for("manylinux_2_35_aarch64")


@pytest.mark.parametrize(
    ("tag", "warned"), [("manylinux_2_28_aarch64", False), ("any", False), ("linux_aarch64", True)]
)
def test_a_requirement_that_promises_no_glibc_is_warned_of(install_wheel_for, caplog, tag, warned):
    install_wheel_for(tag)
    assert ("own-1 is not a manylinux wheel" in caplog.text) == warned
