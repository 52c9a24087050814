"""The webhook's own CA and serving certificate, and their rotation."""
