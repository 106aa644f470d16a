import gc

# Each comes before those that import it, so that pytest can rewrite its assertions.
pytest_plugins = [
    "tests.support.servers",
    "tests.support.engines",
    "tests.support.browser",
    "tests.support.portal",
    "tests.support.platform",
]


def pytest_collection_finish():
    # What is loaded by now lives for ever, and would be scanned again at every full collection.
    gc.freeze()
    gc.set_threshold(50_000)
