from eqsat.cli import main

main()
