"""Closed-loop training of FusionNet on generated scenes. It needs the `training` extra."""
