"""The uniform replay buffers, and Reverb within one process."""
