from personalpool.cli import main

main()
