"""A C file's key follows all that the real compiler would read, and no path."""

import itertools
import shutil
import subprocess

import pytest

from kcache_remote import Compiler, UncertainError, library_identity, nvcc_parts

TREE = {
    "a.c": '#include <stdio.h>\n#include "beside.h"\n#include <named.h>\nint n = A + B;',
    "beside.h": "#define A 1",
    "include/named.h": "#define B 1",
    "include/unused.h": "",
}


@pytest.fixture
def parts(tmp_path):
    numbers = itertools.count()

    def parts(*flags, files=None, root=None, command="cc"):
        root = root or tmp_path / str(next(numbers))
        for name, text in (TREE | (files or {})).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        return Compiler(command).key_parts(root / "a.c", ["-I", f"{root}/include", *flags])

    return parts


def changed(one, other):
    return {name for name in one if one[name] != other[name]}


def test_the_place_of_the_files_and_headers_that_are_not_read_do_not_count(parts):
    assert parts() == parts(files={"include/unused.h": "edited"})


@pytest.mark.parametrize("name", ["a.c", "beside.h", "include/named.h", "include/stdio.h"])
def test_an_edit_is_seen_within_one_process(parts, tmp_path, name):
    before = parts(root=tmp_path / "same")
    after = parts(root=tmp_path / "same", files={name: TREE.get(name, "") + "\nint edited;"})
    assert changed(before, after) == {"preprocessed", *["source"] * (name == "a.c")}


def test_flags_count_and_native_is_spelt_out(parts):
    assert changed(parts("-O2"), parts("-O3")) == {"flags"}
    assert "hunter2" not in str(parts("-DTOKEN=hunter2"))
    assert "flags" in changed(parts("-DN=1"), parts("-DN=2"))
    assert "machine" in changed(parts(), native := parts("-march=native"))
    assert "native" not in native["machine"]


def test_what_a_script_or_a_variable_adds_counts(parts, tmp_path, monkeypatch):
    plain = parts()
    (script := tmp_path / "cc").write_text('#!/bin/sh\nexec cc -DHIDDEN "$@"')
    script.chmod(0o755)
    assert changed(plain, parts(command=str(script))) == {"defaults"}
    (tmp_path / "stdio.h").write_text("")
    monkeypatch.setenv("C_INCLUDE_PATH", str(tmp_path))
    assert changed(plain, parts()) == {"preprocessed"}


@pytest.mark.parametrize(
    "flags",
    [
        *("-lfoo", "other.c", "@flags", "-fbranch-probabilities", "-Wl,-T,script", "-specs=x"),
        *("-fprofile-use", "-fplugin=x.so", "-Wp,-include,x"),
    ],
)
def test_a_flag_that_reads_something_else_makes_it_uncertain(parts, flags):
    with pytest.raises(UncertainError, match="no key covers"):
        parts(*flags.split())


def test_so_does_a_line_a_precompiled_header_or_a_script_that_does(parts, tmp_path):
    with pytest.raises(UncertainError, match="an assembler's file"):
        parts(files={"include/named.h": 'asm(".incbin x");'})
    with pytest.raises(UncertainError, match="adds -lmpi"):
        parts(command="cc -lmpi")
    parts(root=tmp_path, files=(files := {"a.c": '#include "beside.h"'}))
    subprocess.run(["cc", tmp_path / "beside.h"], check=True)
    with pytest.raises(UncertainError, match="a precompiled header"):
        parts(root=tmp_path, files=files)


@pytest.mark.parametrize(
    ("source", "flags", "command"),
    [
        ('#define NAME "v.h"\n/* a comment */ #include NAME', [], "cc"),
        ("#include NAME", ['-DNAME="v.h"'], "cc"),
        ("", ["-include", "{root}/v.h"], "cc"),
        ("", [], "cc -include {root}/v.h"),
        ("#include <err.h>", ["-I/usr/include/", "-I{root}"], "cc"),
    ],
)
def test_a_header_counts_however_it_is_reached(parts, tmp_path, source, flags, command):
    def with_header(text):
        files = {"a.c": source, "v.h": text, "err.h": text}
        filled = (flag.format(root=tmp_path) for flag in flags)
        return parts(*filled, files=files, root=tmp_path, command=command.format(root=tmp_path))

    assert with_header("int n = 1;") == with_header("int n = 1;") != with_header("int n = 2;")


@pytest.mark.parametrize(
    ("one", "other"),
    [("gcc", "g++"), ("cc -std=gnu99", "cc -std=gnu11"), ("cc -DP=/a/x", "cc -DP=/b/x")],
)
def test_the_front_end_and_the_options_in_the_command_count(parts, one, other):
    bare = {"a.c": "int n;"}
    assert "defaults" in changed(parts(files=bare, command=one), parts(files=bare, command=other))


def test_the_linker_s_variables_and_a_path_that_is_compiled_in_count(parts, monkeypatch):
    assert parts(files=(files := {"a.c": "char *f = __FILE__;"})) != parts(files=files)
    plain = parts()
    monkeypatch.setenv("LD_RUN_PATH", "/opt/lib")
    assert changed(plain, parts()) == {"defaults"}


def test_without_a_source_it_still_sees_a_script_s_options_and_the_order_of_folders(tmp_path):
    commands = ["cc", "cc -std=gnu99", "cc -DP=/a", "cc -DP=/b"]
    assert len({Compiler(command).default_options([]) for command in commands}) == len(commands)
    folders = Compiler("cc").include_folders(["-I/usr/include/", f"-I{tmp_path}"])
    assert folders.index(str(tmp_path)) < folders.index("/usr/include")


@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_a_library_s_identity_follows_its_code_and_not_its_place(tmp_path, build_id):
    def build(name, number):
        command = ["cc", "-shared", f"-Wl,--build-id={build_id}", "-xc", "-", "-o", tmp_path / name]
        subprocess.run(command, input=f"int n = {number};", text=True, check=True)
        return library_identity(tmp_path / name)

    first = build("a.so", 1)
    assert library_identity(shutil.copy(tmp_path / "a.so", tmp_path / "copy.so")) == first
    assert build("a.so", 2) != first


def test_nvcc_s_build_and_variables_count(tmp_path, monkeypatch):
    (nvcc := tmp_path / "nvcc").write_text("#!/bin/sh\necho Build cuda_13.0.r13.0/compiler.364_0")
    nvcc.chmod(0o755)
    plain = nvcc_parts(str(nvcc))
    assert plain["nvcc"] == "cuda_13.0.r13.0/compiler.364_0"
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "--use_fast_math")
    assert changed(plain, nvcc_parts(str(nvcc))) == {"nvcc-variables"}
    with pytest.raises(UncertainError):
        nvcc_parts("true")
