"""The author's notes, stored outside the output directory with snapshots of the evidence that they refer to."""
