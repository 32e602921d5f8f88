import pytest

from support.engines import BUILDS


@pytest.fixture(params=BUILDS)
def build(request):
    """The environment that selects a build of the rewriter."""
    if request.param == "sanitized":
        return {
            "CHAINFOLD_REWRITER": str(request.getfixturevalue("sanitized") / "chainfold-rewriter")
        }
    engine = f"--engine {request.param}"
    return {} if request.param == "fastest" else {"CHAINFOLD_REWRITER_OPTIONS": engine}
