"""HTTP for the webhook, the extender and the agent: Flask apps under gunicorn, with TLS, probes and metrics.

Start at `runner.py`. `webhook.py`, `extender.py` and `agent.py` each build one server on `app.py`.
"""
