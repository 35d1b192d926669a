from subframes.cli.main import main

main()
