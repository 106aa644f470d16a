# Each comes before those that import it, so that pytest can rewrite its assertions.
pytest_plugins = [
    "tests.support.servers",
    "tests.support.engines",
    "tests.support.browser",
    "tests.support.portal",
    "tests.support.platform",
]
