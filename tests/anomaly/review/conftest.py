from tests.review.browser import browser, other_page, page
from tests.review.site import server, site

__all__ = ["browser", "other_page", "page", "server", "site"]
