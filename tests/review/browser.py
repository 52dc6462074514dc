"""Fixtures for tests that drive Chromium."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 60_000
LAPTOP, PHONE = {"width": 1280, "height": 720}, {"width": 390, "height": 844}


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        # Without one on the PATH, Playwright's own is used: `playwright install chromium`.
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield chromium
        chromium.close()


@contextmanager
def window(browser):
    """A laptop's window. `page.problems` has the errors of its scripts, and what the content policy blocked."""
    with browser.new_context(viewport=LAPTOP, locale="en-US") as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.problems = []
        page.on("pageerror", lambda error: page.problems.append(error.message))
        page.on("console", lambda line: "Content Security Policy" in line.text and page.problems.append(line.text))
        yield page


@pytest.fixture
def page(browser):
    with window(browser) as page:
        yield page


@pytest.fixture
def other_page(browser):
    """A second user's."""
    with window(browser) as page:
        yield page
