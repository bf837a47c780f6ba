"""What the gateway costs in CPU, time and memory, on made-up load, as ratios within one run."""
