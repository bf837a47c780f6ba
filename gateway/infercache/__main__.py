"""`python -m infercache`: the `infercache` command."""

from infercache.cli.launch import launch

if __name__ == "__main__":
    launch()
