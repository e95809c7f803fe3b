"""Membership attacks. Every score is oriented so that higher means member."""
