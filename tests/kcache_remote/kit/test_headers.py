"""A C++ key follows the headers that the source could read, wherever they lie."""

import itertools

import pytest

from kcache_remote import HeaderScanner

TREE = {
    "first/a.h": '#pragma once\n#  include "inner/b.h"\n#include_next <a.h>\n#include <a.h>\n',
    "first/inner/b.h": '#if __has_include(<optional.h>)\n#endif\n#include "c.h"\n#include "../e.h"',
    "first/inner/c.h": "1",
    "first/e.h": "1",
    "second/a.h": "#include <d.h>",
    "second/d.h": "1",
    "second/unused.h": "1",
}


@pytest.fixture
def digest(tmp_path):
    numbers = itertools.count()

    def of_tree(changes):
        root = tmp_path / str(next(numbers))
        for name, text in (TREE | changes).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        return HeaderScanner().digest(
            [b"#include <a.h>"], tuple(f"{root}/{n}" for n in ("first", "no", "second"))
        )

    return of_tree


@pytest.mark.parametrize(
    "name", ["first/inner/c.h", "first/e.h", "second/d.h", "first/d.h", "second/optional.h"]
)
def test_a_header_that_is_edited_or_put_in_the_way_changes_it(digest, name):
    assert digest({name: "2"}) != digest({})


@pytest.mark.parametrize("name", ["second/unused.h", "second/c.h", "second/inner/b.h"])
def test_one_that_is_never_read_does_not(digest, name):
    assert digest({name: "2"}) == digest({})
