"""Counts, log lines and advice. It is told what happened, and decides nothing."""
