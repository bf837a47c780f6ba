"""The entry point of the child process that runs one simulation."""

from infercache.capacity.advice.simulation import main

main()
