"""On PYTHONPATH, this gives every process the stand-in driver, the commands' workers among them."""

import tests.benchmarks.stand_in  # noqa: F401
