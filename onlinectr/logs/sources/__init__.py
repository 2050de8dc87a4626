"""Files, pipes and URLs as streams of bytes."""
