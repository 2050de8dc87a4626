"""Many models side by side: which to try, and trying them."""
