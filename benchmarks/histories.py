from tests.consistency.histories import history  # noqa: F401
