"""From cut-outs and backgrounds to scenes."""
