"""Covariates: what is known of a bucket beforehand, such as a promotion or the weather."""
