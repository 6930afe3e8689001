import pytest

from tfagents_lite.user_warnings import warn_once


@pytest.fixture(autouse=True)
def warnings_are_given_again():
    warn_once.cache_clear()
