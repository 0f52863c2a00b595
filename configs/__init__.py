"""The packaged configs, installed as `stylekit.configs`."""
