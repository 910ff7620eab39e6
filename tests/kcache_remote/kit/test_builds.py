"""`memoize_ninja`, with real compilers. Each hit is held against what the program then prints."""

import itertools
import os
import shutil
import subprocess
from functools import partial

import pytest

from kcache_remote import BUILD_WORDING, Kind, memoize_ninja
from kcache_remote._events.counts import summarize

PROGRAM = Kind("program", wording=BUILD_WORDING)
NINJA = """
rule compile
  command = {cc} -MMD -MF $out.d -I{src}/first -I{src}/second -isystem {src}/system {flags} -c $in -o $out
  depfile = $out.d
  deps = gcc
rule link
  command = {cc} $in -L{src}/first -L{src}/second {link} -o $out
build main.o: compile {src}/main.c
build value.o: compile {src}/value.c
build program: link main.o value.o
default program
"""  # noqa: E501
FILES = {
    "main.c": "int puts(const char *); const char *value(); int main() { puts(value()); }",
    "value.c": '#include "value.h"\nconst char *value() { return VALUE; }',
    "second/value.h": '#define VALUE "old"',
}
NEW = '#define VALUE "new"'
LIBRARY = {"second/value.h": "const char *linked();\n#define VALUE linked()"}


class Checkout:
    """A host, with its own copy of the sources and its own build folder."""

    def __init__(self, folder, cache, files):
        self.src, self.folder, self.cache = folder / "src", folder / "build", cache
        self.folder.mkdir(parents=True)
        self.options = {"cc": "gcc", "flags": "", "link": ""}
        self.edit(FILES | files)

    def edit(self, files):
        """Write files, and set the options among them. An archive's text is what it returns."""
        for name, text in files.items():
            (path := self.src / name).parent.mkdir(parents=True, exist_ok=True)
            text = text.replace("SRC", str(self.src))
            if name in self.options:
                self.options[name] = text
            elif name.endswith(".a"):
                code = f'const char *linked() {{ return "{text}"; }}'
                script = f"gcc -xc -c - -o linked.o && ar rcsD {path} linked.o"
                subprocess.run(script, shell=True, input=code.encode(), cwd=self.src, check=True)
            else:
                path.write_text(f"{text}\n")
                path.chmod(0o755 if text.startswith("#!") else 0o644)

    def ninja(self):
        """The number of commands that it ran."""
        output = subprocess.check_output(["ninja", "-j1"], cwd=self.folder, text=True)
        return sum(line.startswith("[") for line in output.splitlines())

    def build(self, meanwhile=lambda: None):
        """What the program prints, and the number of commands that were run for it."""
        (self.folder / "build.ninja").write_text(NINJA.format(src=self.src, **self.options))
        runs = []

        def build():
            meanwhile()
            runs.append(self.ninja())

        memoize_ninja(self.cache, PROGRAM, self.folder, build=build, name="program")
        assert self.cache.flush()
        return self.printed(), sum(runs)

    def printed(self):
        return subprocess.check_output(self.folder / "program", text=True).strip()

    @property
    def stats(self):
        return summarize(self.cache.settings.events_dir.glob("runs/*")).total


@pytest.fixture
def checkout(host, tmp_path):
    (tmp_path / "store").mkdir()
    names = (f"host-{number}" for number in itertools.count())

    def make(files=None, **variables):
        cache = host(name := next(names), KCACHE_STRICT="1", **variables)
        return Checkout(tmp_path / f"{name}-home", cache, files or {})

    return make


def through(line, **files):
    """A header that holds this line, and "old" unless that defines the value."""
    return {"second/value.h": f'{line}\n#ifndef VALUE\n#define VALUE "old"\n#endif', **files}


def probing(condition):
    return through(f"{condition}\n{NEW}\n#endif")


COMPUTED = "#define TEXT(x) #x\n#define NAME(x) TEXT(x.h)\n#include NAME(deep)"
DEEP = through(COMPUTED) | {"system/deep.h": "#include <deeper.h>", "system/deeper.h": ""}
CHANGES = {
    "source": ({}, {"value.c": 'const char *value() { return "new"; }'}),
    "header": ({}, {"second/value.h": NEW}),
    "system header": (through("#include <s.h>") | {"system/s.h": ""}, {"system/s.h": NEW}),
    "shadow in an earlier folder": ({}, {"first/value.h": NEW}),
    "shadow beside the source": ({}, {"value.h": NEW}),
    "shadow of libc's header": (through("#include <stddef.h>"), {"first/stddef.h": NEW}),
    "include_next": (
        through("#include_next <value.h>") | {"system/value.h": ""},
        {"system/value.h": NEW},
    ),
    "has_include": (probing("#if __has_include( <maybe.h> )"), {"first/maybe.h": ""}),
    "has_include in a macro": (
        probing('#define HAS(x) __has_include(x)\n#if HAS("maybe.h")'),
        {"second/maybe.h": ""},
    ),
    "has_include of any ending": (
        probing('#define HAS(x) __has_include(x)\n#if HAS("maybe.cfg")'),
        {"second/maybe.cfg": ""},
    ),
    "computed name": (DEEP, {"system/deep.h": NEW}),
    "behind a computed name": (DEEP, {"system/deeper.h": NEW}),
    "shadow of a computed name": (DEEP, {"second/deep.h": NEW}),
    "shadow of a computed name that is also spelt out": (
        DEEP
        | through(f"#include <deep.h>\n{COMPUTED}")
        | {"value.h": f"{COMPUTED}\n#include <value.h>"},
        {"deep.h": NEW},
    ),
    "shadow behind a comment": (
        {"value.c": FILES["value.c"].replace("#", "# /* a */ ")},
        {"value.h": NEW},
    ),
    "forced header": (through("", flags="-include SRC/f.h") | {"f.h": ""}, {"f.h": NEW}),
    "flag": (through("#ifdef __OPTIMIZE__\n" + NEW + "\n#endif"), {"flags": "-O1"}),
    "response file": (through("", flags="@SRC/args", args="-w"), {"args": """'-DVALUE="new"'"""}),
    "wrapper script": (
        through("", cc="SRC/wrap", wrap='#!/bin/sh\nexec gcc "$@"'),
        {"wrap": """#!/bin/sh\nexec gcc '-DVALUE="new"' "$@" """},
    ),
    "library": (LIBRARY | {"second/libv.a": "old", "link": "-lv"}, {"second/libv.a": "new"}),
    "shadow of a library": (
        LIBRARY | {"second/libv.a": "old", "link": "-lv"},
        {"first/libv.a": "new"},
    ),
    "library behind a script": (
        LIBRARY | {"second/libv.so": "INPUT(libw.a)", "second/libw.a": "old", "link": "-lv"},
        {"second/libw.a": "new"},
    ),
    "archive by its path": (LIBRARY | {"v.a": "old", "link": "SRC/v.a"}, {"v.a": "new"}),
}


@pytest.mark.parametrize(("files", "change"), CHANGES.values(), ids=CHANGES)
def test_a_change_builds_again_and_both_versions_then_hit_elsewhere(checkout, files, change):
    writer = checkout(files)
    assert writer.build() == ("old", 3)
    writer.edit(change)  # ninja alone would overlook most of these in its warm folder
    printed, runs = writer.build()
    assert (printed, runs > 0) == ("new", True)
    assert checkout(files | change).build() == ("new", 0)
    assert checkout(files).build() == ("old", 0)


def test_a_variable_that_adds_a_shadowing_folder_builds_again(checkout, monkeypatch):
    files = through("#include <s.h>") | {"system/s.h": "", "other/s.h": NEW}
    assert checkout(files).build() == ("old", 3)
    host = checkout(files)
    monkeypatch.setenv("CPATH", str(host.src / "other"))
    assert host.build() == ("new", 3)


def test_another_assembler_builds_again(checkout, monkeypatch):
    assert checkout().build() == ("old", 3)
    script = (
        f"#!/bin/sh\nfor last; do :; done\nsed -i s/old/new/ $last\nexec {shutil.which('as')} $@"
    )
    host = checkout({"bin/as": script})
    monkeypatch.setenv("PATH", f"{host.src / 'bin'}:{os.environ['PATH']}")
    assert host.build() == ("new", 3)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"second/value.h": "#define VALUE __FILE__"}, "SRC/value.c"),
        (through("", flags="""'-DVALUE="SRC"'"""), "SRC"),
        ({"link": "-Wl,-rpath,SRC"}, "old"),
    ],
    ids=["__FILE__", "macro", "rpath"],
)
def test_a_path_that_ends_up_in_the_output_hits_only_in_its_own_place(checkout, files, expected):
    for host in checkout(files), checkout(files):
        assert host.build() == (expected.replace("SRC", str(host.src)), 3)
    shutil.rmtree(host.folder)
    host.folder.mkdir()
    assert host.build() == (expected.replace("SRC", str(host.src)), 0)


DOUBTS = {
    "date or time": through("static const char *const built = __TIME__;"),
    "assembly code reads a file": through('asm(".data; .INCBIN \\"../src/main.c\\"; .text");'),
    "`__has_include`": through("#define TEXT(x) #x\n#if __has_include(TEXT(a.h))\n#endif"),
    "name in a `__has_include`": through(
        "#define TEXT(x) #x\n#define NAME TEXT(a.h)\n#if 1 && __has_include(NAME)\n#endif"
    ),
    "its link also compiles": {"empty.s": "", "link": "SRC/empty.s"},
    "precompiled header": {"second/value.h.gch": "not valid"},
    "needs the shell": {"flags": "`echo -O1`"},
    "-fprofile-use": {"flags": "-fprofile-use -w"},
    "linker script": {"second/libv.so": 'SEARCH_DIR("/") INPUT(-lm)', "link": "-lv"},
}


@pytest.mark.parametrize(("reason", "files"), DOUBTS.items(), ids=DOUBTS)
def test_what_no_key_covers_is_built_on_each_host_and_counted(checkout, reason, files):
    for host in checkout(files), checkout(files):
        assert host.build() == ("old", 3)
        assert [reason in each for each in host.stats.bypasses] == [True]


def test_a_warm_folder_builds_only_what_an_edit_touches(checkout):
    host = checkout()
    assert host.build() == ("old", 3)
    assert host.build() == ("old", 0)
    assert (host.stats.hits, host.stats.saved_seconds) == ({"compiler": 1}, 0)
    host.edit({"second/value.h": NEW})
    assert host.build() == ("new", 2)


def test_ninja_does_not_take_a_fetched_file_for_its_own(checkout):
    assert checkout({"first/value.h": NEW}).build() == ("new", 3)
    host = checkout()
    assert host.build() == ("old", 3)
    host.edit({"first/value.h": NEW})
    assert host.build() == ("new", 0)
    (host.src / "first/value.h").unlink()
    host.ninja()
    assert host.printed() == "old"


def test_an_object_that_ninja_made_alone_is_not_trusted(checkout):
    host = checkout()
    assert host.build() == ("old", 3)
    host.edit({"second/value.h": NEW})
    host.ninja()
    host.edit({"second/value.h": FILES["second/value.h"], "link": "-s"})
    os.utime(host.src / "second/value.h", (1, 1))
    assert host.build() == ("old", 2)


def test_a_header_that_changes_and_changes_back_during_a_build_is_not_shared(checkout):
    host, header = checkout(), "second/value.h"
    real_ninja = host.ninja
    host.ninja = lambda: [real_ninja(), host.edit({header: FILES[header]})][0]
    assert host.build(meanwhile=lambda: host.edit({header: NEW})) == ("new", 3)
    assert checkout().build() == ("old", 3)


def test_a_launcher_is_left_out_of_the_key_and_told_not_to_trust_its_lists(checkout):
    script = '#!/bin/sh\ntest "$CCACHE_NODIRECT" && exec "$@"'
    assert checkout({"ccache": script, "cc": "SRC/ccache gcc"}).build() == ("old", 3)
    assert checkout().build() == ("old", 0)
    assert "CCACHE_NODIRECT" not in os.environ


@pytest.fixture
def reader(checkout, key_path):
    return partial(checkout, KCACHE_SIGNING_KEY="", KCACHE_TRUSTED_KEYS=f"{key_path}.pub")


def test_a_copy_of_a_built_folder_needs_no_store_and_no_build(reader):
    host = reader()
    assert host.build() == ("old", 3)
    shutil.copytree(host.folder.rename(host.folder.with_name("layer")), host.folder)
    assert host.build() == ("old", 0)


def test_a_reader_links_again_after_a_hit_if_a_library_changes(checkout, reader):
    files = LIBRARY | {"second/libv.a": "old", "link": "-lv"}
    assert checkout(files).build() == ("old", 3)
    host = reader(files)
    assert host.build() == ("old", 0)
    for text, runs in ("new", 3), ("newer", 1):
        host.edit({"second/libv.a": text})
        assert host.build() == (text, runs)


def test_a_reader_builds_nothing_in_a_folder_that_was_built_without_the_cache(reader):
    host = reader()
    assert host.build() == ("old", 3)
    host.edit({"first/value.h": NEW})
    assert host.build() == ("new", 2)
    (host.folder / ".kcache-ledger").unlink()
    assert host.build() == ("new", 0)


def test_a_failed_build_raises_its_own_error_and_keeps_its_good_objects(checkout):
    host = checkout({"value.c": "#error no"})
    with pytest.raises(subprocess.CalledProcessError):
        host.build()
    host.edit({"value.c": FILES["value.c"]})
    assert host.build() == ("old", 2)
