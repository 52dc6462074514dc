"""`kind: forecast`: what each customer's metrics will be, with intervals."""
