from offkilter.cli import main

main()
