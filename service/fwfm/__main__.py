from fwfm.cli import main

main()
