"""share_connections=True. Without that option, none of this is imported."""
