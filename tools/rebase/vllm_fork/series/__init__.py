"""The fork as it is stored: topics, their patches, and the engine that they lay out."""
