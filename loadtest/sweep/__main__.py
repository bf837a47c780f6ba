from loadtest.sweep.command import main

main()
