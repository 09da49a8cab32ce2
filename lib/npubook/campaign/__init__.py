"""Campaigns: selecting many APIs, surveying them, and reporting the next action for each."""
