"""Measurements behind the published figures. Not shipped."""
