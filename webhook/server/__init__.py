"""Flask apps under gunicorn, with probes and metrics."""
