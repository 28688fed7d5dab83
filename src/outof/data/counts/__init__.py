"""Counts of many outcomes, from any container or layout, joined to their trials and their samples."""
