"""The deliverables of a task: test files, patches, docs edits, and the git branches that contain them."""
