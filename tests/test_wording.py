import pytest

from probescope.wording import interval, number


def plain(text):
    return " ".join(text.split()).replace("\N{MINUS SIGN}", "-")


def test_neither_a_small_nor_a_missing_number_reads_as_zero():
    assert number(0.0012) == "0.0012"
    assert number(-1e-17) == "0.00"
    assert interval(None, None, None) == number(None) == "not estimable"


@pytest.mark.parametrize(
    ("numbers", "options", "expected"),
    [
        ((0.07, 0.0038, 0.15), {}, "0.070 [0.004 to 0.150]"),
        ((-0.2, -0.42, -0.0015), {}, "-0.200 [-0.420 to -0.002]"),
        ((0.38, 0.27, 0.497), {"null": 0.5}, "0.380 [0.270 to 0.497]"),
        ((0.38, 0.27, 0.497), {}, "0.38 [0.27 to 0.50]"),
        ((0.8, 0.5, 0.86), {"null": 0.5}, "0.80 [0.50 to 0.86]"),
        ((0.999, 0.997, 1), {}, "0.999 [0.997 to 1.000]"),
        ((0.7, 0.6, 0.8), {"level": 0.99}, "0.70 [99%: 0.60 to 0.80]"),
        ((1, 1, 1), {}, "1.00 [no interval]"),
        ((0.25, None, None), {}, "0.25 [no interval]"),
    ],
)
def test_rounding_hides_no_side_and_no_width(numbers, options, expected):
    assert plain(interval(*numbers, **options)) == expected
