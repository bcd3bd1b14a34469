"""Adapters connect maskops to array frameworks."""

from maskops.adapters._register import register

__all__ = ["register"]
