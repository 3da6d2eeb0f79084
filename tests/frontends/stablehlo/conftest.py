import pytest

from cellmill.frontends.stablehlo import parsing


@pytest.fixture(autouse=True)
def _parse_in_this_process(request, monkeypatch):
    """Starting the parser's process would take most of each test's time."""
    if "isolated" not in request.fixturenames:
        monkeypatch.setattr(parsing, "call_isolated", lambda function, *given: function(*given))


@pytest.fixture
def isolated():
    """Leaves the parser in its own process."""
