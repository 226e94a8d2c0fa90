from tools import api_reference


def test_the_public_names_and_signatures_are_the_pinned_ones():
    pinned, current = (
        set(api_reference.PINS.read_text("utf-8").splitlines()),
        api_reference.public_lines(),
    )
    assert not pinned - current, "released names must keep working"
    assert not current - pinned, "to release these, run tools/api_reference.py"


def test_the_reference_is_up_to_date():
    assert api_reference.PAGE.read_text("utf-8") == api_reference.page(), (
        "run tools/api_reference.py"
    )
