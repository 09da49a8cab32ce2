"""Chapter 3: deciding what a task delivers."""
