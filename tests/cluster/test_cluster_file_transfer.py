"""What is sent between hosts arrives whole, or is not used."""

import random
import shutil
import subprocess

import pytest
from support import write_case

from mgx_bisect.builders.build import BuildSpec
from mgx_bisect.builders.builder import ProbeSpec
from mgx_bisect.cases.case import load
from mgx_bisect.cluster import file_transfer
from mgx_bisect.cluster.file_transfer import FileSet
from mgx_bisect.cluster.probe_files import ProbeFiles, moved
from mgx_bisect.errors import BadInputError, BrokenEnvironmentError
from mgx_bisect.toolchains.toolchain import Toolchain


def send(file_set, folder):
    for pieces in file_set.chunks():
        assert sum(piece.size for piece in pieces) <= file_transfer.CHUNK_BYTES
        file_transfer.write(folder, pieces, file_transfer.read(pieces))
    file_set.complete(folder)
    return folder


def pack(folder, home):
    case = load(folder).select()
    spec = BuildSpec("", case.form.recipe(folder), Toolchain())
    return ProbeFiles.pack(ProbeSpec(case, spec), home)


def send_all(files, folder):
    return {each.key: send(each, folder / each.key) for each in files.file_sets}


def arrive(files, folder):
    return files.unpack(send_all(files, folder))[0]


def test_a_build_arrives_with_its_links_and_modes(tmp_path, monkeypatch):
    monkeypatch.setattr(file_transfer, "CHUNK_BYTES", 100)
    (lib := tmp_path / "build/lib").mkdir(parents=True)
    contents = {f"lib{size}.so": random.Random(size).randbytes(size) for size in (0, 1, 100, 1234)}
    for name, content in contents.items():
        (lib / name).write_bytes(content)
    (lib / "lib1.so").chmod(0o755)
    (lib / "near.so").symlink_to("lib1.so")
    (lib / "far.so").symlink_to(lib / "lib100.so")
    file_set = FileSet.of_folder("a build", lib.parent)
    copy = send(file_set, tmp_path / "copy") / "lib"
    assert {name: (copy / name).read_bytes() for name in contents} == contents
    assert [(copy / name).resolve() for name in ("near.so", "far.so")] == [
        copy / "lib1.so",
        copy / "lib100.so",
    ]
    assert (copy / "lib1.so").stat().st_mode & 0o100


def test_a_file_that_changed_on_the_way_is_refused(tmp_path):
    (tmp_path / "model").write_text("one")
    file_set = FileSet.of_files("a model", {"model": tmp_path / "model"})
    (tmp_path / "model").write_text("two")
    with pytest.raises(BrokenEnvironmentError, match="arrived with the sha256"):
        send(file_set, tmp_path / "copy")


def test_only_whole_paths_are_moved():
    text = "/a/b '/a/b/c' /a/bc /x/a/b -I/a/b x=/a/b;"
    assert moved(text, {"/a/b": "/n"}) == "/n '/n/c' /a/bc /x/a/b -I/n x=/n;"


def test_a_program_outside_its_case_is_sent_with_its_headers(tmp_path, home):
    write_case(tmp_path / "common", "", repro_cpp="int main() {}", common_hpp="// common")
    case = write_case(tmp_path / "case", '[host]\nkind = "cpp"\nprogram = "../common/repro.cpp"')
    copy = arrive(pack(case, home), tmp_path / "worker").case
    source = copy.form.source(copy.base).resolve()
    assert source.is_relative_to(tmp_path / "worker")
    assert source.with_name("common.hpp").read_text() == "// common"


def test_a_compiled_program_must_be_the_same_on_the_worker(tmp_path, home):
    (tool := tmp_path / "tool").write_bytes(b"\x7fELF one")
    case = write_case(tmp_path / "case", f'[host]\nkind = "shell"\ncommand = "{tool} x"')
    files = pack(case, home)
    assert arrive(files, tmp_path / "like").case.form.command == f"{tool} x"
    tool.write_bytes(b"\x7fELF another")
    with pytest.raises(BrokenEnvironmentError, match="missing or differs on the worker"):
        arrive(files, tmp_path / "unlike")


@pytest.mark.parametrize("command", ["sh {0}/check.sh", "cat ~/data", "cat $HOME/data"])
def test_a_file_whose_path_cannot_be_rewritten_must_be_on_the_worker(
    tmp_path, home, monkeypatch, command
):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "data").write_text("expected")
    (tmp_path / "check.sh").write_text(f"cmp out {tmp_path}/data")
    toml = f'[host]\nkind = "shell"\ncommand = "{command.format(tmp_path)}"'
    files = pack(write_case(tmp_path / "case", toml), home)
    folders = send_all(files, tmp_path / "worker")
    files.unpack(folders)
    (tmp_path / "data").unlink()
    with pytest.raises(BrokenEnvironmentError, match="data, which is missing or differs"):
        files.unpack(folders)


def test_a_script_is_sent_with_its_helper(tmp_path, home):
    own = write_case(tmp_path / "own", "", check_sh='. "${0%/*}/lib.sh"', lib_sh="echo helped")
    toml = f'[host]\nkind = "shell"\ncommand = "sh {own}/check.sh"'
    files = pack(write_case(tmp_path / "case", toml), home)
    folders = send_all(files, tmp_path / "worker")
    shutil.rmtree(own)
    command = files.unpack(folders)[0].case.form.command
    assert subprocess.check_output(command, shell=True) == b"helped\n"


def test_a_case_that_links_to_a_folder_is_refused(tmp_path, home):
    case = write_case(tmp_path / "case", '[host]\nkind = "shell"\ncommand = "true"')
    (tmp_path / "inputs").mkdir()
    (case / "data").symlink_to(tmp_path / "inputs")
    with pytest.raises(BadInputError, match="data is a link to a folder"):
        pack(case, home)
