from tests.support.browser import browser, visitor  # noqa: F401
