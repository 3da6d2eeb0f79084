"""From the path or URL in a config to one finished model on this machine."""
