"""Edits the selected cases of a file as a reviewer would: removes redundancy and adds contrasting inputs."""
