"""Two builds side by side: measure them, judge the measurements, and report."""
