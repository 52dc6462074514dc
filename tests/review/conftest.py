from tests.review.browser import browser, page

__all__ = ["browser", "page"]
