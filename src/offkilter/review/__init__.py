"""The review pages, which Airflow serves and `offkilter report` writes to one file."""

ICON = (
    "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 24 24'%3E%3Cpath d='M2 17h6l4-12 3 12h7'"
    " fill='none' stroke='%23ea6a3a' stroke-width='2.6' stroke-linejoin='round' stroke-linecap='round'/%3E%3C/svg%3E"
)
