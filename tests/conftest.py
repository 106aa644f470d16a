pytest_plugins = [
    "tests.support.browser",
    "tests.support.engines",
    "tests.support.platform",
    "tests.support.portal",
    "tests.support.servers",
]
