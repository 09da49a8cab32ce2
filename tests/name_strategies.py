"""Hypothesis strategies that several test files share."""

from hypothesis import strategies as st

API_NAMES = st.from_regex(r"torch(\.[A-Za-z_][a-z0-9_]{0,6}){1,3}", fullmatch=True)
