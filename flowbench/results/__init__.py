"""What a run leaves: records, statistics and the pieces of its charts."""
