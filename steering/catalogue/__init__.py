"""The papers' models and datasets under short names, which bring their settings as defaults."""
