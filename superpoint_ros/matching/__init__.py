"""Features to matches, tracks and stereo points."""
