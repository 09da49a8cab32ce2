"""Reaches what no generated input reaches, by assigning state and by inferring test doubles from the body."""
