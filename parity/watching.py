"""Which names a library looks for in a config while it runs."""

import re
import sys
from contextlib import contextmanager
from unittest import mock


@contextmanager
def attributes_read(kind):
    """Of any object of the class `kind`, whether they exist or not. Methods are left out: JSON cannot hold one."""
    names, original = set(), kind.__getattribute__

    def recording(self, name):
        if not callable(getattr(type(self), name, None)):
            names.add(name)
        return original(self, name)

    with mock.patch.object(kind, "__getattribute__", recording):
        yield names


@contextmanager
def words_in_code(files):
    """The strings that could be keys, in each function that runs from a file whose path matches `files`.

    This finds what is taken from the parsed JSON before it becomes an object, and from dictionaries inside it.
    """
    words, ran = set(), set()
    sys.setprofile(lambda frame, *_: ran.add(frame.f_code))
    try:
        yield words
    finally:
        sys.setprofile(None)
    for code in (each for each in ran if re.search(files, each.co_filename) and each.co_name != "<module>"):
        for constant in code.co_consts:
            several = constant if isinstance(constant, tuple | frozenset) else [constant]
            words.update(each for each in several if isinstance(each, str) and re.fullmatch(r"[a-z_][a-z\d_]+", each))
