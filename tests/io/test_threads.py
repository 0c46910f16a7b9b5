import pytest

from torchbgs.io.threads import read_ahead, write_behind


def test_reading_keeps_order_and_ends_with_the_error():
    seen = []
    with pytest.raises(ZeroDivisionError):
        seen.extend(read_ahead((12 // n for n in (4, 3, 2, 1, 0, 6)), depth=3))
    assert seen == [3, 4, 6, 12]


def test_read_ahead_is_bounded():
    numbers = iter(range(1000))
    items = read_ahead((number for number in numbers), depth=3)
    next(items)
    items.close()
    assert next(numbers) == 4


def test_nothing_is_written_after_a_failure():
    written = []
    with pytest.raises(ZeroDivisionError), write_behind(lambda n: written.append(12 // n), depth=9) as write:
        for number in (2, 1, 0, 6):
            write(number)
    assert written == [6, 12]
