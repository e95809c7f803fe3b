import itertools
import time

import pytest

from jaxpriv.threads import in_threads


def test_results_keep_their_order_and_few_items_are_read_ahead():
    numbers = itertools.count()
    results = in_threads(lambda number: time.sleep(0.01 * (number % 2 == 0)) or -number, numbers)
    assert list(itertools.islice(results, 6)) == [0, -1, -2, -3, -4, -5]
    assert next(numbers) < 20


def test_an_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(in_threads(lambda number: 1 / number, range(-3, 3)))
