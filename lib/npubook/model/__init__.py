"""The models of `record.json` and of a campaign, and the value types for names."""
