from tests.review.browser import browser, page
from tests.review.site import server

__all__ = ["browser", "page", "server"]
