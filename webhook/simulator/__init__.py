"""`plan`: closeknit's own decisions, with stand-ins for the parts of Kubernetes around them."""
