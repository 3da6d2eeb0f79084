"""The flow files in which Google's converter stores a cell for SLING's Myelin."""
