"""Metrics, and the pages and tables that show them."""
