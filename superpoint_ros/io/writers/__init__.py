"""Writers for feature files."""
