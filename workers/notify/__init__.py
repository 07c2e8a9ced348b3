"""Sends changes and health events to webhooks."""
