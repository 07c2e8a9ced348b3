"""From labelled readings to a frame's settings, and how well settings do on such readings."""
