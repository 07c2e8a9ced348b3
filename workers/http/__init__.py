"""The HTTP API and the live page.

A request passes guard.py, is matched in routes.py, and is answered by ingest.py, queries.py or
events.py. Lists of entities come from index.py.
"""
