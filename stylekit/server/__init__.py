"""The web page and the HTTP API of `stylekit serve`."""
