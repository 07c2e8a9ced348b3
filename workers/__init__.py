"""The dsfusion service and its client."""
