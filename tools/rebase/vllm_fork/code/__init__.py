"""Reading source text: its outline, and what changed between two versions."""
