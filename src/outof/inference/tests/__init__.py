"""Tests of terms, of contrasts and of nested models."""
