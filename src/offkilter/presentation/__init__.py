"""What the review pages and the notifications share: results, number formats, links and templates."""
