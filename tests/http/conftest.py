"""Hypothesis settings. The fixtures are in tests/conftest.py."""

import hypothesis

# The same examples on every run; --hypothesis-profile=thorough looks further.
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=120,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.register_profile(
    "thorough", hypothesis.settings.get_profile("seeded"), derandomize=False, max_examples=3000
)
hypothesis.settings.load_profile("seeded")
