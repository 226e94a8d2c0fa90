import gc
import os

from hypothesis import HealthCheck, settings

_COMMON = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=12, derandomize=True, **_COMMON)
settings.register_profile("thorough", max_examples=300, **_COMMON)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

# Tests leave the user's own cache of compiled code alone.
os.environ["FNAD_CACHE_DIR"] = ""


def pytest_collection_finish():
    """Thousands of collected tests would otherwise be walked by every full garbage collection."""
    gc.freeze()
