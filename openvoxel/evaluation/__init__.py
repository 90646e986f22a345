"""Scores a scene against labelled queries."""
