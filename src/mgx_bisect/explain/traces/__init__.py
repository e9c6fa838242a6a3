"""What MIGraphX prints of its programs after each pass, and of their values as they run."""
