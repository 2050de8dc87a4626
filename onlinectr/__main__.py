from onlinectr.cli.main import main

main()
