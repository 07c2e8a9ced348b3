"""The rules of combination. `catalog` names them, and `terms` is what they share."""
